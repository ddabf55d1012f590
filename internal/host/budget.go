package host

import (
	"sync"

	"github.com/weft-mcp/weft/internal/memory"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// A user who holds less than modestBytes is served, however much the others hold.
	modestBytes = 1 << 20
	// A response up to largeResponse is never dropped.
	largeResponse = 256 << 10
	// uncharged is the value of call.bytes once the call no longer counts.
	uncharged = -1
)

var errUnfetched = protocol.Failuref(protocol.TooLarge,
	"the call ran, but its result was dropped, since the worker has no memory for it beside your other large results; read those first, or make fewer calls at once")

// byteBudget counts the requests and the undelivered frames of each user.
type byteBudget struct {
	capacity int
	held     share.Counter[string]
}

// programBudget is that of all instances together, since they have one memory.
var programBudget = sync.OnceValue(func() *byteBudget { return &byteBudget{capacity: memory.Limit() / 2} })

// hasRoom reports whether a user may have more. It goes by what is held so far, so that one message of any size passes.
// Calls that start together can end together, so half of the user's share stays free for their responses.
func (b *byteBudget) hasRoom(user string) bool {
	return b.held.HasRoom(user, 0, func(held, total int) bool {
		return held < modestBytes || share.IsWithin(user, 2*held, b.capacity) && share.Fair(user, b.capacity)(held, total)
	})
}

// mayKeep reports whether a response may wait for its edge. What other users hold never costs a user a result.
func (b *byteBudget) mayKeep(user string, size int) bool {
	return size <= largeResponse || share.IsWithin(user, b.held.Held(user), b.capacity)
}

// charge counts bytes against the user's share or, if size is negative, gives them back.
func (c *call) charge(size int) {
	for before := c.bytes.Load(); before != uncharged; before = c.bytes.Load() {
		if c.bytes.CompareAndSwap(before, before+int64(size)) {
			c.in.calls.budget.held.Take(c.header.User, size, share.Unlimited)
			return
		}
	}
}

// uncharge gives back all of the call's bytes, for good.
func (c *call) uncharge() {
	if size := c.bytes.Swap(uncharged); size > 0 {
		c.in.calls.budget.held.Release(c.header.User, int(size))
	}
}
