package edge

import (
	"context"
	"errors"
	"strings"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/tracing"
	"github.com/weft-mcp/weft/protocol"
)

// handleTraced is handleRequest, in a span if the program traces.
func (e *Edge) handleTraced(ctx context.Context, caller *Caller, request *protocol.Message, sink Sink) (*protocol.Message, error) {
	if !tracing.On() {
		return e.handleRequest(ctx, caller, request, sink)
	}
	ctx, span := tracing.Receive(ctx, request, caller.Header)
	response, err := e.handleRequest(ctx, caller, request, sink)
	span.SetCaller(caller.Identity.User, caller.audience().Session, caller.client.Revision)
	span.Set("weft.endpoint", caller.Endpoint.String())
	span.Set("weft.service", caller.subject.service)
	span.End(response, err)
	return response, err
}

// attempt sends a request to one instance, in a span of its own if the program traces.
func (e *Edge) attempt(ctx context.Context, to *bus.Target, call bus.Request, receiver bus.Receiver) (*protocol.Message, error) {
	if !tracing.On() || strings.HasPrefix(call.Message.Method, bus.MethodPrefix) {
		return e.dispatcher.Call(ctx, to, call, receiver)
	}
	ctx, span := tracing.Send(ctx, call.Message)
	span.Set("weft.service", to.Service)
	span.Set("weft.instance", to.Instance)
	call.Message = tracing.Inject(ctx, call.Message)
	response, err := e.dispatcher.Call(ctx, to, call, receiver)
	var failure error
	if refusal, neverStarted := errors.AsType[bus.Refusal](err); neverStarted {
		failure = refusal.Failure()
	} else if err != nil {
		failure = callFailure(to.Service, err)
	}
	span.End(response, failure)
	return response, err
}
