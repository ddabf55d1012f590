package host

import (
	"context"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/share"
)

const (
	// maxQueueWait is short, so that a call is refused or started before its edge gives it up.
	maxQueueWait = time.Second
	minQueue     = 128
)

// gate limits how many calls run at once. A short queue keeps the backend busy. Each user has a share of both.
type gate struct {
	slots  *share.Pool
	queued share.Counter[string] // by queueHolder
}

func newGate(capacity int) *gate { return &gate{slots: share.NewPool(capacity, 0)} }

// enter reports whether the call may run. If so, it has filled the slot, whose Release must follow.
func (g *gate) enter(ctx context.Context, caller bus.Audience, slot *share.Lease) bool {
	*slot = g.slots.Lease(caller.User)
	if slot.TryGrow(1) {
		return true
	}
	holder := queueHolder(caller)
	if !g.queued.Take(holder, 1, share.Fair(holder, max(g.slots.Capacity(), minQueue))) {
		return false
	}
	defer g.queued.Release(holder, 1)
	ctx, cancel := context.WithTimeout(ctx, maxQueueWait)
	defer cancel()
	return slot.Grow(ctx, 1) == nil
}

// queueHolder returns who has a share of the queue: the user or, where all callers are one user, the session.
func queueHolder(caller bus.Audience) string {
	if caller.User == bus.Anonymous {
		return "session " + caller.Session
	}
	return caller.User
}

// load returns how many calls have a slot, and how many wait for one.
func (g *gate) load() (running, waiting int) { return g.slots.Total(), g.queued.Total() }
