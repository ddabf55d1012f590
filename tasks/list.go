package tasks

import (
	"context"
	"errors"
	"time"

	"github.com/weft-mcp/weft/bus"
)

// Info is what an operator sees of a task. It has neither arguments nor results.
type Info struct {
	ID       string    `json:"id"`
	User     string    `json:"user"`
	Service  string    `json:"service"`
	Tool     string    `json:"tool"`
	Phase    Phase     `json:"phase"`
	Message  string    `json:"message,omitempty"`
	Instance string    `json:"instance,omitempty"`
	Created  time.Time `json:"created"`
	Updated  time.Time `json:"updated"`
	Expires  time.Time `json:"expires"`
	Bytes    int       `json:"bytes"`
}

// List returns up to limit tasks of all users, the most recently changed first. The cursor
// is 0 for the first page; next is that of the following one, or 0 after the last.
func (m *Manager) List(ctx context.Context, cursor uint64, limit int) (page []Info, next uint64, err error) {
	if cursor == 0 {
		var last bus.Entry
		last, err = m.records.Read(ctx, ">")
		cursor = last.Revision + 1
	}
	for err == nil && len(page) < limit {
		var entry bus.Entry
		entry, err = m.records.Previous(ctx, ">", cursor)
		cursor = entry.Revision
		if r, err := decode(entry); err == nil {
			if r.isOverdue() {
				r.fail(r.overdue())
			}
			page = append(page, Info{
				r.ID, r.Job.Caller.User, r.Job.Service, r.Job.Tool, r.Phase, r.Message, r.Ticket.Instance, r.Created, r.Updated, r.Expires, r.Size,
			})
		}
	}
	if errors.Is(err, bus.ErrNotFound) {
		return page, 0, nil
	}
	return page, cursor, err
}

// Depths returns how many tasks wait for each service that has any. It is alike on every edge.
// A task counts for a second after it leaves the queue, or for a minute after it has missed its deadline.
func (m *Manager) Depths(ctx context.Context) (map[string]int, error) {
	keys, err := m.index.Keys(ctx, kindQueued+".>")
	depths := map[string]int{}
	for _, key := range keys {
		depths[parseIndexKey(key).owner]++
	}
	return depths, err
}
