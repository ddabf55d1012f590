package route

import (
	"context"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/budget"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/internal/share"
)

const (
	// Large requests take turns, so that a burst of them is not copied all at once, and leaves room on the bus
	// for small ones. A turn ends after turnLength, so that a slow service holds up nobody.
	turnLength = 3 * time.Second
	turnWait   = 30 * time.Second
	// maxServiceBytes bounds a user's large requests at one service, so that a slow one leaves room for the user's others.
	maxServiceBytes = 768 << 20
)

type userAtService struct{ user, service string }

// admitLarge waits for the turn of a large request. Unless it fails, release must follow.
func (r *Router) admitLarge(ctx context.Context, c *call.Call) (release func(), err error) {
	at, size := userAtService{c.Caller.Identity.User, c.Target.Service}, len(c.Request.Params)
	turn := r.Budget.Turns.Lease(at.user)
	patience, cancel := context.WithTimeout(ctx, turnWait)
	defer cancel()
	if turn.Grow(patience, size) != nil {
		return nil, cancelledOr(ctx, budget.ErrBusy)
	}
	endTurn := sync.OnceFunc(turn.Release)
	if !r.largeRequests.Take(at, size, share.Each(maxServiceBytes)) {
		endTurn()
		return nil, overloaded(at.service)
	}
	timer := time.AfterFunc(turnLength, endTurn)
	return func() {
		timer.Stop()
		endTurn()
		r.largeRequests.Release(at, size)
	}, nil
}

// Reserve implements bus.Reserver. While a user's earlier results are unread, the next one waits at its worker.
func (r *relay) Reserve(size int) error {
	pool, user := r.router.Budget.Results.Large, r.call.Caller.Identity.User
	r.keep(nil) // An earlier response of the same request would be in its own way.
	r.reserved = new(pool.Lease(user))
	if r.reserved.TryGrow(size) {
		return nil
	}
	if pool.Waiting(user)*bus.WindowBytes >= pool.Capacity() { // Each has the first of its frames here.
		return budget.ErrUnread
	}
	r.Burst(false)
	waiting, stop := context.WithCancel(r.ctx)
	var keepAlive sync.WaitGroup
	defer keepAlive.Wait()
	defer stop()
	keepAlive.Go(func() {
		for pause.For(waiting, time.Second) {
			r.Idle()
		}
	})
	return r.reserved.Grow(r.ctx, size)
}

func (r *relay) keep(lease *share.Lease) {
	r.sending.Lock()
	defer r.sending.Unlock()
	r.call.Sink.Keep(lease)
}

// unreserve follows a message that has been passed on, or never will be.
func (r *relay) unreserve() {
	r.reserved.Release()
	r.reserved = nil
}

// handOver gives the sink the room that was reserved for the response.
func (r *relay) handOver() {
	if r.reserved != nil {
		r.keep(r.reserved)
		r.reserved = nil
	}
}
