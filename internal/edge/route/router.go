// Package route gets a call to an instance of its service, and passes on what comes back.
// It chooses the instance, tries another where that is safe, and takes over calls from other edges.
package route

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/budget"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/sessions"
)

// A lease is how long a worker keeps a call running with no word from an edge.
// A modern client's call ends with its connection, but a legacy client may come back for it.
const (
	modernLease = 5 * time.Second
	legacyLease = 10 * time.Minute
	watchLease  = 30 * time.Second
	askLease    = 10 * time.Second
)

// Router is one edge's way to the workers. Set all its fields before use.
type Router struct {
	Dispatcher *bus.Dispatcher
	Catalog    *catalog.Catalog
	Sessions   *sessions.Store
	Roster     *edges.Roster
	Pins       *sessions.Pins
	Budget     *budget.Budget
	Log        *slog.Logger
	// Handle takes an inner call to the start of the chain, as if a client had sent it.
	Handle func(context.Context, *call.Caller, *protocol.Message, call.Sink) *protocol.Message

	largeRequests share.Counter[userAtService] // bytes under way
}

// Send is the end of the chain. It makes one attempt, at the instance in Route.To.
func (r *Router) Send(ctx context.Context, c *call.Call) (response *protocol.Message, err error) {
	receiver := &relay{ctx: ctx, router: r, call: c}
	defer receiver.inner.end()
	defer receiver.unreserve()
	switch {
	case c.Route.Adopt:
		response, err = r.Dispatcher.Adopt(ctx, c.Route.To, c.Route.Claim, c.Caller.Audience(), receiver)
	case c.Route.Resume != nil:
		response, err = r.Dispatcher.Resume(ctx, c.Route.To, *c.Route.Resume, c.Caller.Audience(), receiver)
		err = Failure(c.Target.Service, err)
	default:
		onBus := c.Caller.OnBus()
		onBus.Devices = c.Caller.Selectors(c.Target.Item)
		response, err = r.Dispatcher.Call(ctx, c.Route.To, newRequest(c, &onBus), receiver)
	}
	if err != nil {
		return nil, err
	}
	receiver.handOver()
	response.ID = c.Request.ID
	return response, nil
}

func newRequest(c *call.Call, caller *bus.Caller) bus.Request {
	request := bus.Request{Caller: caller, Message: c.Request, Lease: modernLease, Claim: c.Route.Claim}
	if c.Request.Method == bus.MethodWatch {
		request.Lease = watchLease
	} else if c.Caller.CanResume() {
		request.Lease, request.Resumable, request.Label = legacyLease, true, string(c.Label())
	}
	return request
}

// Forward sends one of the fabric's own methods on a caller's behalf, such as a watch. Those are no calls
// of a client, and so pass no interceptor. Everything else must go through the chain.
func (r *Router) Forward(ctx context.Context, c *call.Call) (*protocol.Message, error) {
	if c.Sink == nil {
		c.Sink = call.Discard{}
	}
	return r.retry(ctx, c, r.Send)
}

// Ask sends one instance a request in the fabric's own name, past the rules and the observers, and returns the result.
func (r *Router) Ask(ctx context.Context, to *bus.Target, method string, params protocol.Object) (protocol.Object, error) {
	caller := &bus.Caller{Client: protocol.Client{Revision: protocol.Legacy.Newest(), Info: version.Implementation}}
	request := bus.Request{Caller: caller, Message: protocol.NewRequest([]byte("1"), method, params), Lease: askLease}
	response, err := r.Dispatcher.Call(ctx, to, request, bus.Discard{})
	if err != nil {
		return nil, err
	}
	return response.Result, response.Err()
}

// Failure words the error of one attempt for the client. The result still matches the cause, with errors.Is.
func Failure(service string, err error) error {
	if refusal, ok := errors.AsType[bus.Refusal](err); ok {
		return refusal.Failure()
	}
	if _, isWorded := errors.AsType[*protocol.Error](err); isWorded || err == nil {
		return err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return protocol.Failuref(protocol.Timeout, "the service %q did not answer in time; the call was cancelled, but may have taken effect", service)
	}
	return cutShort{err, protocol.Failuref(protocol.OutcomeUnknown,
		"the call to the service %q was cut short (%v); it may still take effect, so check before you repeat it", service, err)}
}

type cutShort struct {
	cause  error
	worded *protocol.Error
}

func (e cutShort) Error() string   { return e.worded.Message }
func (e cutShort) Unwrap() []error { return []error{e.worded, e.cause} }

// NoInstance returns the error for a service, which may be nil, that cannot take a call.
// It leaves the cause to the logs, since a server's stderr may hold secrets.
func NoInstance(name string, service *catalog.Service) error {
	state := "no worker for it can be reached"
	if service != nil && service.Problem() != "" {
		state = "its server has failed, and the worker's log says why"
	} else if service.HasStartingInstance() {
		state = "its server is still starting"
	}
	return protocol.Failuref(protocol.Unavailable, "the service %q is unavailable: %s; the call did not run, so try again later", name, state)
}
