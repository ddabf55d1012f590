// Package budget divides an edge's memory among what its clients make it hold. Each user has a share of every part.
package budget

import (
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// Large is the size above which a message counts as large.
	Large = 256 << 10
	// FreeRequest is the size up to which a body is part of what it costs to run a request.
	FreeRequest = 32 << 10
	// A message up to freeResult always goes out, since a failure in its place would save nothing.
	freeResult = 4 << 10
	// CallBytes is about what a running request costs on a connection that it shares.
	CallBytes = 16 << 10
	// spares is how many messages may be beyond each pool, so that the largest passes however small the memory is.
	spares = 2
)

// Errors of a user who is beyond a share.
var (
	ErrBusy   = protocol.Failuref(protocol.Overloaded, "this edge has no room for more requests of yours; this one did not run, so try again shortly")
	ErrUnread = protocol.Failuref(protocol.TooLarge,
		"the call ran, but its result was dropped, since the edge has no memory for it beside your other unread results; read those first, or make fewer calls at once")
)

// Budget is that of one edge. It is safe for concurrent use.
type Budget struct {
	// Requests has their bodies, and Results what clients have yet to read.
	Requests, Results Messages
	// Turns has the large requests that are being copied to a worker.
	Turns *share.Pool

	running     share.Counter[string]
	mostRunning int
}

// Messages counts large messages apart from the others, so that those never wait for them.
type Messages struct{ Small, Large *share.Pool }

// Pool returns the one for a message of that size.
func (m Messages) Pool(size int) *share.Pool {
	if size > Large {
		return m.Large
	}
	return m.Small
}

// New divides that many bytes. One user can fill about half of them.
func New(memory int) *Budget {
	messages := func() Messages { return Messages{share.NewPool(memory/16, spares), share.NewPool(memory/8, spares)} }
	return &Budget{Requests: messages(), Results: messages(), Turns: share.NewPool(min(memory/16, 64<<20), spares), mostRunning: memory / 2}
}

// Enter counts what a running request or stream costs beside its messages. If it reports true, Leave must follow.
func (b *Budget) Enter(user string, size int) bool {
	return b.running.Take(user, size, share.Fair(user, b.mostRunning))
}

// Leave undoes Enter.
func (b *Budget) Leave(user string, size int) { b.running.Release(user, size) }

// HoldRequest counts a request that has been read already. The lease, which may be nil, must be released.
func (b *Budget) HoldRequest(user string, size int) (_ *share.Lease, ok bool) {
	if size <= FreeRequest {
		return nil, true
	}
	return b.Requests.hold(user, size)
}

// HoldResult is HoldRequest for a message on its way to a client. It fails only for a user who has left much unread itself.
func (b *Budget) HoldResult(user string, message *protocol.Message) (_ *share.Lease, ok bool) {
	size := message.PayloadSize()
	if size <= freeResult {
		return nil, true
	}
	lease, ok := b.Results.hold(user, size)
	if !ok && size <= Large {
		// Nothing holds back small results at their workers, so a burst of them may use the room of large ones.
		*lease = b.Results.Large.Lease(user)
		ok = lease.Overdraw(size)
	}
	return lease, ok
}

func (m Messages) hold(user string, size int) (*share.Lease, bool) {
	lease := m.Pool(size).Lease(user)
	return &lease, lease.Overdraw(size)
}

// Fit returns a response with its lease: the one that was reserved for it, unless that is nil.
// With no room it returns a failure in its place.
func (b *Budget) Fit(user string, request, response *protocol.Message, reserved *share.Lease) (*protocol.Message, *share.Lease) {
	if reserved != nil {
		return response, reserved
	}
	lease, ok := b.HoldResult(user, response)
	if !ok {
		return request.Fail(ErrUnread), nil
	}
	return response, lease
}
