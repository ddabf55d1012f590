package route

import (
	"context"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/protocol"
)

const notifyTimeout = 2 * time.Second

// deliver sends an answer or a notification to a worker. With no instance in the address, it chooses one.
func (r *Router) deliver(ctx context.Context, caller *call.Caller, to bus.Address, message *protocol.Message) error {
	response, err := r.Forward(ctx, &call.Call{
		Caller:  caller,
		Request: protocol.NewRequest([]byte("1"), bus.MethodDeliver, protocol.Object(nil).With("message", message.Append(nil))),
		Target:  call.ServiceTarget(to.Service),
		Route:   call.Route{Instance: to.Instance},
	})
	if err != nil {
		return err
	}
	return response.Err()
}

// Answer passes a client's response to the worker that its id names. The worker checks that
// the question was put to this session. Clients answer late, twice and unasked,
// and some abort on anything but 202, so such an answer is dropped without an error.
// An answer for a worker that only other edges reach fails, so that the client can send it again.
func (r *Router) Answer(ctx context.Context, caller *call.Caller, response *protocol.Message) error {
	ref, ok := bus.ParseRef(protocol.Text(response.ID))
	if !ok || r.IsGone(ref.Address, time.Time{}) {
		return nil
	}
	if err := r.deliver(ctx, caller, ref.Address, response); err != nil && protocol.AsError(err).Reason != "" {
		return err
	}
	return nil
}

// Notify passes a notification to a worker, and drops it if that takes more than a moment.
func (r *Router) Notify(ctx context.Context, caller *call.Caller, to bus.Address, notification *protocol.Message) {
	ctx, cancel := context.WithTimeout(ctx, notifyTimeout)
	defer cancel()
	if err := r.deliver(ctx, caller, to, notification); err != nil {
		r.Log.Debug("dropped a notification for a server", "service", to.Service, "cause", err)
	}
}

// Abandon frees the call that a worker has parked for a requestState, if there is one.
// It is for when the client will never answer the questions. If it fails, the call stays until it expires.
func (r *Router) Abandon(ctx context.Context, caller *call.Caller, service, state string) {
	if ref, ok := bus.ParseRef(state); ok && ref.Service == service {
		r.Notify(ctx, caller, ref.Address, protocol.NewRequest(nil, bus.NotifyAbandon, protocol.Object(nil).WithText("requestState", state)))
	}
}
