package host

import (
	"maps"
	"slices"
	"sync"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/internal/share"
)

const (
	// maxCalls counts watches too, and leaves as much room for all else.
	maxCalls = 2 * bus.MaxWatches
	// maxKeptBytes bounds the delivered calls that stay for a client that may resume. Each counts keptOverhead beside its frames.
	maxKeptBytes = 128 << 20
	keptOverhead = 2 << 10
)

// callTable holds every call from its arrival until nobody can ask about it again.
// That is what lets an instance say for certain that it never got a call.
type callTable struct {
	budget *byteBudget

	mu     sync.Mutex
	byID   map[string]*call
	byUser share.Counter[string]
	kept   *recent.Shared[string, *call] // delivered and resumable
	// forgottenBeat is the newest beat named by a call that was dropped while an edge could be waiting for it.
	forgottenBeat int64
	closed        bool
}

func newCallTable(budget *byteBudget) *callTable {
	t := &callTable{budget: budget, byID: map[string]*call{}}
	t.kept = recent.NewShared(min(maxKeptBytes, budget.capacity/8), func(_ string, c *call) (string, int) {
		return c.header.User, keptOverhead + int(c.bytes.Load())
	})
	t.kept.OnEvict = func(_ string, c *call) { t.dropLocked(c) }
	return t
}

func (t *callTable) get(id string) *call {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

func (t *callTable) all() []*call {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.byID))
}

func (t *callTable) has(matches func(*call) bool) bool { return slices.ContainsFunc(t.all(), matches) }

// add records a call, unless its id is known or its user has no room. A closed table still
// takes calls, since some continue earlier work, and notes that they arrived in the drain.
func (t *callTable) add(c *call) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	user := c.header.User
	if t.byID[c.header.Call] != nil || !t.budget.hasRoom(user) || !t.byUser.Take(user, 1, share.Fair(user, maxCalls)) {
		return false
	}
	t.byID[c.header.Call] = c
	c.arrivedInDrain = t.closed
	return true
}

// markWatch makes close cancel the call. A call's method is known only some time after add,
// so close may have come between the two. Then markWatch reports false, and the watch must not start.
func (t *callTable) markWatch(c *call) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.isWatch = true
	return !t.closed
}

// close starts the drain. Watches end now, since they would never end by themselves.
func (t *callTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, c := range t.byID {
		if c.isWatch {
			c.cancel(errDrainOver)
		}
	}
}

// neverGot reports whether a call that named this beat, and is not in the table, cannot have arrived.
func (t *callTable) neverGot(beat int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return beat > t.forgottenBeat
}

// markDelivered drops calls whose response an edge has, unless a client may still resume them.
func (t *callTable) markDelivered(ids []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		c := t.byID[id]
		if c == nil {
			continue
		}
		first, resumable := c.markDelivered()
		switch {
		case !resumable:
			t.dropLocked(c)
		case first:
			t.kept.Add(id, c)
			c.uncharge()
		}
	}
}

// age counts one second for every call, and drops those that have expired.
func (t *callTable) age() {
	for _, c := range t.all() {
		expired, awaited := c.age()
		if expired {
			t.expire(c, awaited)
		}
	}
}

func (t *callTable) expire(c *call, awaited bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropLocked(c)
	if awaited {
		t.forgottenBeat = max(t.forgottenBeat, c.header.Beat)
	}
}

// renewLeases follows a reconnect. The old connection may have been dead for a while
// before that was noticed, so the silence until now says nothing about the edges.
func (t *callTable) renewLeases() {
	for _, c := range t.all() {
		c.renewLease()
	}
}

func (t *callTable) dropLocked(c *call) {
	if t.byID[c.header.Call] != c {
		return
	}
	delete(t.byID, c.header.Call)
	t.byUser.Release(c.header.User, 1)
	t.kept.Remove(c.header.Call)
	c.uncharge()
}
