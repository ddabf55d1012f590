package web

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/weft-mcp/weft/protocol"
)

const (
	largeBody = 256 << 10
	// Large requests take turns, unread, so that a burst of them costs time rather than
	// memory. A turn ends after turnLength, so that a slow client or service holds up nobody.
	turnBytes  = 64 << 20
	turnLength = 3 * time.Second
	turnWait   = 30 * time.Second
	// maxBodyBytes bounds all large requests, in their turn or past it.
	maxBodyBytes = 2 << 30
	// maxResultBytes bounds the large responses that clients have yet to read.
	maxResultBytes = 2 << 30
)

var (
	errBodyBudget   = protocol.Failuref(protocol.Overloaded, "the edge is busy with other large requests; try again shortly")
	errResultBudget = protocol.Failuref(protocol.TooLarge,
		"the call ran, but the edge has no room for its result while clients are slow to read other large ones; ask for less")
)

// bodyBudget bounds the memory of large requests and responses.
type bodyBudget struct{ turns, total, results *semaphore.Weighted }

func newBodyBudget() bodyBudget {
	return bodyBudget{semaphore.NewWeighted(turnBytes), semaphore.NewWeighted(maxBodyBytes), semaphore.NewWeighted(maxResultBytes)}
}

// reserve always returns a release that can be called.
func (b bodyBudget) reserve(ctx context.Context, size int64) (release func(), err error) {
	if size <= largeBody {
		return func() {}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, turnWait)
	defer cancel()
	if b.turns.Acquire(ctx, size) != nil {
		return func() {}, errBodyBudget
	}
	endTurn := sync.OnceFunc(func() { b.turns.Release(size) })
	if !b.total.TryAcquire(size) {
		return endTurn, errBodyBudget
	}
	timer := time.AfterFunc(turnLength, endTurn)
	return func() {
		timer.Stop()
		endTurn()
		b.total.Release(size)
	}, nil
}

// hold counts a large response until the reply is closed. With no room, it returns a failure in its place.
func (out *reply) hold(request, response *protocol.Message) *protocol.Message {
	size := int64(response.Size())
	if size <= largeBody {
		return response
	}
	if _, isList := protocol.KindListedBy(request.Method); isList {
		return response // All clients ask at once when a list changes, and they share its bytes.
	}
	if !out.request.server.bodies.results.TryAcquire(size) {
		return request.Fail(errResultBudget)
	}
	out.held.Add(size)
	return response
}
