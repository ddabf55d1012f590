package streamable

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/transport/web"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const (
	keepAliveAfter = 10 * time.Second
	// abandonAfter is how long a legacy call runs on with nobody connected to it.
	abandonAfter = 10 * time.Minute
	retryField   = "retry: 500\n"
)

// reply is the response to one HTTP request: plain JSON if only the response
// comes, and otherwise a stream of events. It implements call.Sink.
type reply struct {
	request    request
	cancel     context.CancelCauseFunc
	mayStream  bool
	mustStream bool
	unread     *share.Lease // for the response, or nil

	streaming  bool
	inBurst    bool
	unflushed  bool
	hasEventID bool
	lastWrite  time.Time
	broken     error
}

// newReply also returns the context for the edge. A modern client cancels by
// disconnecting, and a legacy one must say so. Close must follow.
func (r request) newReply() (*reply, context.Context) {
	accept := strings.Join(r.Header["Accept"], ",")
	out := &reply{request: r, mayStream: strings.Contains(accept, "text/event-stream"), cancel: func(error) {}}
	out.mustStream = out.mayStream && !strings.Contains(accept, "application/json") && !strings.Contains(accept, "*/*")
	ctx := r.Context()
	if r.Caller.Session != nil {
		ctx, out.cancel = context.WithCancelCause(r.ServerContext())
	} else if r.Edge.Policy().RequiresAuth() {
		ctx, out.cancel = context.WithCancelCause(ctx)
	}
	return out, ctx
}

func (out *reply) close() {
	out.cancel(nil)
	out.unread.Release()
}

// Keep implements call.Sink.
func (out *reply) Keep(lease *share.Lease) {
	out.unread.Release()
	out.unread = lease
}

// hold counts a response until the reply is closed. With no room, it returns a failure in its place.
func (out *reply) hold(request, response *protocol.Message) *protocol.Message {
	response, out.unread = out.request.fit(request, response, out.unread)
	return response
}

func (r request) fit(request, response *protocol.Message, reserved *share.Lease) (*protocol.Message, *share.Lease) {
	// All clients ask at once when a list changes, and they share its bytes.
	if _, isList := protocol.KindListedBy(request.Method); isList {
		return response, reserved
	}
	return r.Edge.Budget().Fit(r.Caller.Identity.User, request, response, reserved)
}

// Send implements call.Sink.
func (out *reply) Send(eventID string, message *protocol.Message) error {
	if !out.mayStream || !out.hasEventID && out.request.Context().Err() != nil {
		return call.ErrCannotStream
	}
	var fields string
	if eventID != "" {
		fields, out.hasEventID = "id: "+eventID+"\n", true
	}
	switch session := out.request.Caller.Session; {
	case message != nil:
		return out.writeEvent(fields+"event: message\ndata: ", message, "\n\n")
	case eventID == "":
		return out.writeEvent(":\n\n", nil, "")
	case session != nil && session.Revision >= protocol.Revision20251125:
		return out.writeEvent(fields+retryField+"data: \n\n", nil, "")
	default:
		// Older clients fail on an event whose data is empty.
		return out.writeEvent("event: prime\n"+fields+"\n", nil, "")
	}
}

// Idle implements call.Sink.
func (out *reply) Idle() {
	_, revoked := out.request.Edge.Policy().RenewAdmitted(out.request.Caller.Identity)
	switch {
	case revoked != nil:
		out.cancel(revoked)
	case out.lastWrite.IsZero():
		out.lastWrite = time.Now()
	case out.request.Context().Err() != nil || out.broken != nil:
		if time.Since(out.lastWrite) > abandonAfter {
			out.cancel(nil)
		}
	case !out.mayStream:
		out.lastWrite = time.Now()
	case time.Since(out.lastWrite) >= keepAliveAfter-time.Second:
		_ = out.writeEvent(": keep-alive\n\n", nil, "")
	}
}

func (out *reply) respond(response *protocol.Message, status int) {
	if out.streaming || out.mustStream && status == http.StatusOK {
		_ = out.writeEvent("event: message\ndata: ", response, "\n\n")
		return
	}
	web.WriteJSON(out.request.W, status, response)
}

func (out *reply) askToReconnect() { _ = out.writeEvent(retryField+"\n", nil, "") }

func (out *reply) writeEvent(before string, message *protocol.Message, after string) error {
	if out.broken != nil {
		return out.broken
	}
	w := out.request.W
	if !out.streaming {
		out.streaming = true
		web.StartEvents(w)
	}
	// The writer keeps its first error, which flush then finds.
	var to io.Writer = w
	if !out.unflushed || message != nil && message.Size() > web.SmallWrite {
		to = web.PacedWriter{W: w}
	}
	_, _ = io.WriteString(to, before)
	if message != nil {
		_, _ = message.WriteTo(to)
	}
	_, _ = io.WriteString(w, after)
	out.unflushed = true
	if !out.inBurst {
		out.flush()
	}
	return out.broken
}

// Burst implements call.Sink, so that many events take one system call.
func (out *reply) Burst(on bool) {
	out.inBurst = on
	if !on && out.unflushed {
		out.flush()
	}
}

func (out *reply) flush() {
	controller := http.NewResponseController(out.request.W)
	out.unflushed, out.broken = false, controller.Flush()
	if out.broken == nil {
		out.lastWrite = time.Now()
		_ = controller.SetWriteDeadline(time.Time{})
	}
}
