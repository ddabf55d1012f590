package host

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

// announceAfter is when a call that has not answered tells its edge that it is running.
const announceAfter = 100 * time.Millisecond

// run takes a request that has arrived whole to its response or refusal.
func (c *call) run() {
	defer c.cancel(nil)
	size := len(c.body)
	c.charge(size)
	request, err := protocol.Parse(c.body)
	c.mu.Lock()
	c.body = nil
	c.progressToken = bytes.Clone(request.Meta().Get(protocol.MetaProgressToken))
	c.mu.Unlock()

	var response *protocol.Message
	switch {
	case err != nil:
	case c.in.observes(request):
		response, err = c.serveObserved(request)
	default:
		response, err = c.admitAndServe(c.ctx, request)
	}
	c.charge(-size)
	if refusal, ok := errors.AsType[bus.Refusal](err); ok {
		c.refuse(refusal.Reason)
		return
	}
	if err != nil {
		response = request.Fail(err)
	}
	response = response.WithID(request.ID)
	switch size := response.Size(); {
	case size > protocol.MaxMessageSize:
		response = request.Fail(protocol.Failuref(protocol.TooLarge,
			"the call ran, but its result is larger than %d MiB; ask for less", protocol.MaxMessageSize>>20))
	case !c.in.calls.budget.mayKeep(c.header.User, size):
		response = request.Fail(errUnfetched)
	}
	c.finish(response)
}

// serve runs a request that has been admitted.
func (c *call) serve(ctx context.Context, request *protocol.Message) (*protocol.Message, error) {
	if !c.begin() {
		return nil, refusedUnavailable
	}
	// Most calls are over before this timer fires, and so cost neither a frame nor an entry for cancels.
	defer time.AfterFunc(announceAfter, func() {
		c.acceptCancels(request.ID)
		c.announce()
	}).Stop()

	if c.header.Timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(c.header.Timeout)*time.Millisecond, errTimedOut)
		defer cancel()
	}
	response, err := c.dispatch(ctx, request)
	switch {
	case errors.Is(err, ErrNotStarted):
		return nil, refusedUnavailable
	case ctx.Err() != nil && (err != nil || response.Error != nil || response.Is("isError")):
		// A cancelled handler only says that its context ended. The client needs to know why.
		return nil, context.Cause(ctx)
	}
	return response, err
}

// begin is the last check before a call starts. The process may have been frozen since the
// call arrived, and its edge may have given the call up meanwhile. Then it must not start.
func (c *call) begin() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil || c.in.presence.isStale(c.beat) {
		return false
	}
	c.state = running
	return true
}
