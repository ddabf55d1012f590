package host

import (
	"context"
	"strings"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

var (
	refusedUnavailable error = bus.Refusal{Reason: protocol.Unavailable}
	refusedOverloaded  error = bus.Refusal{Reason: protocol.Overloaded}
)

// admitAndServe waits for room, and fails with a bus.Refusal if the request never started.
//
//	                               in a drain   takes
//	an answer or a notification    runs         nothing
//	what continues a parked call   runs         that call's claim
//	any other request of a client  refused      a slot of the gate
//	a watch                        refused      one of its user's watches
//	the fabric's other methods     refused      nothing
//
// The first two belong to work that has started. If they had to wait for that work to end, it never would.
func (c *call) admitAndServe(ctx context.Context, request *protocol.Message) (*protocol.Message, error) {
	switch {
	case !strings.HasPrefix(request.Method, bus.MethodPrefix):
		return c.admitClientRequest(ctx, request)
	case request.Method == bus.MethodDeliver:
		return c.serve(ctx, request)
	case request.Method == bus.MethodWatch:
		return c.admitWatch(ctx, request)
	case c.arrivedInDrain:
		return nil, refusedUnavailable
	default:
		return c.serve(ctx, request)
	}
}

func (c *call) admitClientRequest(ctx context.Context, request *protocol.Message) (*protocol.Message, error) {
	claimed, err := c.in.parking.claim(c.in.address, &c.header.Caller, request)
	switch {
	case err != nil:
		return nil, err
	case claimed != nil:
		defer c.in.parking.release(claimed)
	case c.arrivedInDrain:
		return nil, refusedUnavailable
	default:
		if !c.in.gate.enter(ctx, c.header.Audience, &c.slot) {
			return nil, refusedOverloaded
		}
		defer c.slot.Release()
	}
	return c.serve(ctx, request)
}

func (c *call) admitWatch(ctx context.Context, request *protocol.Message) (*protocol.Message, error) {
	if !c.in.calls.markWatch(c) {
		return nil, refusedUnavailable
	}
	if !c.in.watches.Take(c.header.User, 1, bus.WatchLimit(c.header.User)) {
		return nil, refusedOverloaded
	}
	defer c.in.watches.Release(c.header.User, 1)
	return c.serve(ctx, request)
}
