// Package streamable is MCP's Streamable HTTP transport.
package streamable

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/transport/web"
	"github.com/weft-mcp/weft/protocol"
)

type request struct{ *web.Request }

// Serve answers one HTTP request.
func Serve(incoming *web.Request) {
	r := request{incoming}
	if r.Method == http.MethodPost {
		r.post()
		return
	}
	// Without a session, GET and DELETE are from a client that looks for another transport or revision.
	// A revision that is unknown gets its own error, from attach.
	revision := r.Header.Get(protocol.HeaderRevision)
	isModern := protocol.EraOf(revision) == protocol.Modern && slices.Contains(protocol.Revisions, revision)
	hasSession := r.Header.Get(protocol.HeaderSession) != "" && !isModern
	switch {
	case r.Method == http.MethodGet && hasSession:
		r.get()
	case r.Method == http.MethodDelete && hasSession:
		r.delete()
	default:
		r.W.Header().Set("Allow", web.AllowedMethods)
		web.WriteError(r.W, http.StatusMethodNotAllowed, protocol.Errorf(protocol.CodeInvalidRequest,
			"this is an MCP endpoint: POST a JSON-RPC message; GET and DELETE need an %s", protocol.HeaderSession))
	}
}

func (r request) post() {
	body, lease, ok := r.ReadJSON()
	if !ok {
		return
	}
	defer lease.Release()
	if protocol.IsArray(body) {
		r.postBatch(body)
		return
	}
	message, err := protocol.ParseValid(body)
	if err == nil {
		err = r.identify(message)
	}
	if err != nil {
		r.Refuse(message, err)
		return
	}
	isNew := r.Caller.Session == nil
	out, ctx := r.newReply()
	defer out.close()
	r.Caller.Resumable = out.mayStream
	if message.Method == protocol.MethodListen {
		out.mayStream = true // It has no other form.
	}
	response := r.Edge.Handle(ctx, &r.Caller, message, out)
	if isNew && r.Caller.Session != nil {
		r.W.Header()[protocol.HeaderSession] = []string{r.Caller.Session.ID}
	}
	if response == nil {
		r.W.WriteHeader(http.StatusAccepted)
		return
	}
	response = out.hold(message, response)
	r.finish(ctx, out, response, r.statusOf(message, response))
}

// finish sends the response, unless this edge has let go of the call and the client can resume it.
func (r request) finish(ctx context.Context, out *reply, response *protocol.Message, status int) {
	if out.hasEventID && errors.Is(context.Cause(ctx), call.ErrDetached) {
		out.askToReconnect()
		return
	}
	out.respond(response, status)
}

// identify checks a message against its headers, and finds a legacy client's session.
func (r request) identify(message *protocol.Message) error {
	inHeader, inBody := r.Header.Get(protocol.HeaderRevision), message.Meta().Text(protocol.MetaRevision)
	switch {
	case protocol.EraOf(inBody) == protocol.Modern:
		return checkModernHeaders(r.Header, message, inBody)
	case message.Method == protocol.MethodInitialize:
		return nil // The body negotiates, whatever revision or old session the headers name.
	case protocol.EraOf(inHeader) == protocol.Legacy:
		return r.attach()
	case inBody != "":
		return checkModernHeaders(r.Header, message, inBody)
	}
	return protocol.CheckRevision(inHeader)
}

func checkModernHeaders(header http.Header, message *protocol.Message, revision string) error {
	if err := checkHeader(header, protocol.HeaderRevision, revision); err != nil || !message.IsRequest() {
		return err
	}
	if err := protocol.CheckRevision(revision); err != nil {
		return err
	}
	if err := checkHeader(header, protocol.HeaderMethod, message.Method); err != nil {
		return err
	}
	if target, ok := message.Target(); ok && target != "" {
		return checkHeader(header, protocol.HeaderName, target)
	}
	return nil
}

func checkHeader(header http.Header, name, inBody string) error {
	values := header[name]
	if len(values) == 0 {
		return protocol.Errorf(protocol.CodeHeaderMismatch, "the header %s is missing; it must be %.200q", name, protocol.EncodeHeader(inBody))
	}
	text, ok := values[0], len(values) == 1
	if ok && name == protocol.HeaderName {
		text, ok = protocol.DecodeHeader(text)
	}
	if !ok || text != inBody {
		return protocol.Errorf(protocol.CodeHeaderMismatch, "the header %s is %.200q, but the body says %.200q", name, values, inBody)
	}
	return nil
}

func (r request) attach() error {
	if revision := r.Header.Get(protocol.HeaderRevision); revision != "" {
		if err := protocol.CheckRevision(revision); err != nil {
			return err
		}
	}
	id := r.Header.Get(protocol.HeaderSession)
	if id == "" {
		return protocol.Errorf(protocol.CodeInvalidRequest, "the header %s is missing; send initialize first, or use revision %s, which has no sessions",
			protocol.HeaderSession, protocol.Modern.Newest())
	}
	return r.Edge.Sessions().Attach(r.Context(), &r.Caller, id)
}

func (r request) get() {
	err := r.attach()
	out, ctx := r.newReply()
	defer out.close()
	out.mayStream, r.Caller.Resumable = true, true
	lastEventID := r.Header.Get(protocol.HeaderLastEventID)
	if err != nil && protocol.AsError(err).Reason != protocol.Unavailable {
		r.Refuse(nil, err)
		return
	}
	if err == nil {
		if _, _, resumesCall := call.ParseEventID(lastEventID); !resumesCall {
			defer context.AfterFunc(r.Context(), func() { out.cancel(nil) })()
		}
		response, err := r.Edge.Follow(ctx, &r.Caller, lastEventID, out)
		if response != nil {
			r.finish(ctx, out, out.hold(protocol.NewRequest(response.ID, "", nil), response), http.StatusOK)
			return
		}
		if err != nil && !out.streaming {
			if web.RefusalStatus(err) != http.StatusServiceUnavailable {
				r.Refuse(nil, err)
				return
			}
			r.Edge.Recorder().Reject(&r.Caller, nil, err)
		}
	} else {
		// Some clients end their session over one 503 here, so they get a stream that asks them back.
		_ = out.Send(lastEventID, nil)
		select {
		case <-time.After(time.Second):
		case <-r.Context().Done():
		}
	}
	out.askToReconnect()
}

func (r request) delete() {
	err := r.attach()
	if err == nil {
		err = r.Edge.Sessions().End(r.Context(), &r.Caller)
	}
	if err != nil {
		r.Refuse(nil, err)
		return
	}
	r.W.WriteHeader(http.StatusNoContent)
}
