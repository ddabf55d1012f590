package web

import (
	"context"
	"errors"
	"net/http"

	"github.com/weft-mcp/weft/internal/edge"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/transport/duplex"
	"github.com/weft-mcp/weft/protocol"
)

// Request is an HTTP request whose sender is known.
type Request struct {
	*http.Request
	W      http.ResponseWriter
	Edge   *edge.Edge
	Caller call.Caller

	server *Server
	// window is what the request counts for a body that HTTP/2 may buffer, until that has been read.
	window int
}

// ServerContext is for a call that goes on when its client disconnects. It ends, with call.ErrDetached, when the server stops.
func (r *Request) ServerContext() context.Context { return r.server.calls }

// Reader returns the one for the messages of the request's sender.
func (r *Request) Reader() Reader {
	return Reader{Requests: r.Edge.Budget().Requests, User: r.Caller.Identity.User}
}

// ServeLink serves the request's sender until its connection ends.
func (r *Request) ServeLink(ctx context.Context, link duplex.Link) {
	err := r.server.hub.Load().Serve(ctx, duplex.Client{Identity: r.Caller.Identity, Endpoint: r.Caller.Endpoint}, link)
	r.server.options.Log.Debug("a client's connection has ended", "cause", err)
}

// Refuse answers and records a message, which may be nil, that Edge.Handle will not see.
func (r *Request) Refuse(message *protocol.Message, err error) {
	r.Edge.Recorder().Reject(&r.Caller, message, err)
	var id []byte
	if message != nil {
		id = message.ID
	}
	WriteJSON(r.W, RefusalStatus(err), protocol.NewRequest(id, "", nil).Fail(err))
}

var errNotJSON = protocol.Errorf(protocol.CodeInvalidRequest, "the Content-Type must be application/json")

// RefusalStatus returns the HTTP status for a message that was not accepted at all.
func RefusalStatus(err error) int {
	failure := protocol.AsError(err)
	switch reason := protocol.Reason(failure.Data.Text("reason")); {
	case failure.Code == protocol.CodeNoSession, failure.Code == protocol.CodeNoEndpoint, failure.Code == protocol.CodeMethodNotFound:
		return http.StatusNotFound
	case errors.Is(err, errNotJSON):
		return http.StatusUnsupportedMediaType
	case reason == protocol.TooLarge:
		return http.StatusRequestEntityTooLarge
	case reason == protocol.RateLimited:
		return http.StatusTooManyRequests
	case reason != "":
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}
