package tasks

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// quotaInterval is how often edges share what they have stored, and so by how much they can pass a quota together.
	quotaInterval = 500 * time.Millisecond
	// A task stops counting within quotaSlot of its expiry.
	quotaSlot = 10 * time.Minute
	// markSlots is for how many slots the store remembers the last batch of an edge.
	markSlots = 6
)

var (
	defaultQuota = usage{Count: 10_000, Bytes: 1 << 30}
	// The anonymous user is everyone.
	anonymousQuota = usage{Count: 1_000_000, Bytes: 8 << 30}
)

type usage struct {
	Count int `json:"count"`
	Bytes int `json:"bytes"`
}

// usageByExpiry sums up tasks by the slot in which they expire, so that expiry needs no write.
type usageByExpiry map[int64]usage

func slotOf(t time.Time) int64 { return t.Unix() / int64(quotaSlot/time.Second) }

func (u usage) plus(other usage) usage { return usage{u.Count + other.Count, u.Bytes + other.Bytes} }

func (slots usageByExpiry) add(slot int64, u usage) {
	slots[slot] = slots[slot].plus(u)
	if slots[slot] == (usage{}) {
		delete(slots, slot)
	}
}

type storedUsage struct {
	Format int           `json:"v"`
	Slots  usageByExpiry `json:"slots"`
	// Applied has each edge's latest batch, so that an edge whose receipt was lost does not add one twice.
	Applied map[string]batchMark `json:"applied,omitempty"`
}

type batchMark struct {
	ID   string `json:"id"`
	Slot int64  `json:"slot"` // in which it was stored
}

// account is what this edge knows of a user who has been active in the last moments.
type account struct {
	stored, flushing, unflushed usageByExpiry
	batch                       string // the id of flushing
	reserved                    usage  // for tasks that are being created
	read                        time.Time
}

type quotas struct {
	store *kv.Store
	edge  string
	// byDefault is the quota of a user whose roles set none.
	byDefault usage

	mu       sync.Mutex
	accounts map[string]*account
}

func newQuotas(conn *bus.Conn, edge string) (*quotas, error) {
	store, err := kv.New(conn, "task_usage", maxLife)
	byDefault := defaultQuota
	if conn.StreamSize > 0 { // A result is stored even past the quota, so this is less than the usual half.
		byDefault.Bytes = int(min(int64(byDefault.Bytes), max(conn.StreamSize/4, 1<<20)))
	}
	return &quotas{store: store, edge: edge, byDefault: byDefault, accounts: map[string]*account{}}, err
}

func (q *quotas) accountLocked(user string) *account {
	if q.accounts[user] == nil {
		q.accounts[user] = &account{unflushed: usageByExpiry{}}
	}
	return q.accounts[user]
}

func (q *quotas) read(ctx context.Context, user string) (storedUsage, uint64, error) {
	stored := storedUsage{Format: formatVersion, Slots: usageByExpiry{}, Applied: map[string]batchMark{}}
	entry, err := q.store.Read(ctx, protocol.Digest([]byte(user)))
	if errors.Is(err, kv.ErrNotFound) {
		err = nil
	} else if err == nil && len(entry.Value) > 0 {
		err = json.Unmarshal(entry.Value, &stored)
	}
	return stored, entry.Revision, err
}

// reserve fails if a new task would pass the user's quota. Otherwise release must follow its creation.
func (q *quotas) reserve(ctx context.Context, user string, limits *policy.Limits, size int) (release func(), err error) {
	q.mu.Lock()
	a := q.accountLocked(user)
	a.reserved = a.reserved.plus(usage{1, size})
	lastRead := a.read
	q.mu.Unlock()
	release = func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		a.reserved = a.reserved.plus(usage{-1, -size})
	}
	var stored storedUsage
	if time.Since(lastRead) > 2*quotaInterval {
		stored, _, err = q.read(ctx, user)
	}
	q.mu.Lock()
	if err == nil && stored.Slots != nil && a.read.Equal(lastRead) && (a.flushing == nil || a.stored == nil) {
		a.stored, a.read = stored.Slots, time.Now()
	}
	used := a.total()
	q.mu.Unlock()

	quota := q.byDefault
	if user == bus.Anonymous {
		quota = anonymousQuota
	}
	quota = usage{cmp.Or(limits.Tasks, quota.Count), cmp.Or(limits.TaskMegabytes<<20, quota.Bytes)}
	if err == nil && (used.Count > quota.Count || used.Bytes > quota.Bytes) {
		err = protocol.Failuref(protocol.RateLimited,
			"you may have %d tasks with %d MiB stored; this one did not run, so try again when older ones have expired", quota.Count, quota.Bytes>>20)
	}
	if err != nil {
		release()
	}
	return release, err
}

func (a *account) total() usage {
	total, now := a.reserved, slotOf(time.Now())
	for _, slots := range []usageByExpiry{a.stored, a.flushing, a.unflushed} {
		for slot, u := range slots {
			if slot >= now {
				total = total.plus(u)
			}
		}
	}
	return total
}

// charge counts the replacement of one version of a task by the next.
func (q *quotas) charge(old, next *record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	changes := q.accountLocked(next.Job.Caller.User).unflushed
	changes.add(slotOf(next.Expires), usage{1, next.Size})
	if old.revision != 0 {
		changes.add(slotOf(old.Expires), usage{-1, -old.Size})
	}
}

// flush stores what this edge has counted, and forgets the users who are idle. Only one may run at a time.
func (q *quotas) flush(ctx context.Context) {
	q.mu.Lock()
	due := map[string]*account{}
	for user, a := range q.accounts {
		if a.flushing == nil && len(a.unflushed) > 0 {
			a.flushing, a.batch, a.unflushed = a.unflushed, bus.NewID(), usageByExpiry{}
		}
		if a.flushing != nil {
			due[user] = a
		} else if a.reserved.Count == 0 && time.Since(a.read) > 2*quotaInterval {
			delete(q.accounts, user)
		}
	}
	q.mu.Unlock()
	for user, a := range due {
		// After a failure the batch may be stored or not, so it stays as it is for the next flush.
		if stored, err := q.add(ctx, user, a.batch, a.flushing); err == nil {
			q.mu.Lock()
			a.stored, a.read, a.flushing = stored, time.Now(), nil
			q.mu.Unlock()
		}
	}
}

// add applies a batch of changes to a user's stored usage, unless that already has it, and returns the sums.
func (q *quotas) add(ctx context.Context, user, batch string, changes usageByExpiry) (usageByExpiry, error) {
	for {
		stored, revision, err := q.read(ctx, user)
		if err != nil || stored.Applied[q.edge].ID == batch {
			return stored.Slots, err
		}
		for slot, u := range changes {
			stored.Slots.add(slot, u)
		}
		now := slotOf(time.Now())
		stored.Applied[q.edge] = batchMark{batch, now}
		maps.DeleteFunc(stored.Slots, func(slot int64, _ usage) bool { return slot < now })
		maps.DeleteFunc(stored.Applied, func(_ string, mark batchMark) bool { return mark.Slot < now-markSlots })
		_, err = q.store.Write(ctx, protocol.Digest([]byte(user)), protocol.Marshal(stored), revision)
		if !errors.Is(err, kv.ErrConflict) {
			return stored.Slots, err
		}
	}
}
