package route

import (
	"bytes"
	"context"
	"errors"
	"sync"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const maxAsked = 64

var errStranded = protocol.Errorf(protocol.CodeInternal, "the client's answer cannot arrive, since this part of the bus is cut off from the rest")

// relay passes what precedes the response of one attempt to the call's sink. It implements bus.Receiver.
type relay struct {
	ctx    context.Context
	router *Router
	call   *call.Call
	inner  innerCalls
	// asked has the ids of the last questions. Their answers may come through any edge, so some may be open.
	asked [][]byte
	// reserved is the room for the large message that is arriving, or nil.
	reserved *share.Lease

	sending sync.Mutex // inner calls share the sink
}

func (r *relay) Idle() {
	// The other edges are about to take this one and its workers for dead, and to drop the answers that reach them.
	if len(r.asked) > 0 && r.router.Roster.IsStranded() {
		for _, id := range r.asked {
			r.decline(id, errStranded)
		}
		r.asked = nil
	}
	r.sending.Lock()
	defer r.sending.Unlock()
	r.call.Sink.Idle()
}

func (r *relay) Burst(on bool) {
	r.sending.Lock()
	defer r.sending.Unlock()
	r.call.Sink.Burst(on)
}

func (r *relay) send(eventID string, message *protocol.Message) error {
	r.sending.Lock()
	defer r.sending.Unlock()
	return r.call.Sink.Send(eventID, message)
}

func (r *relay) Receive(at bus.Ref, message *protocol.Message) {
	defer r.unreserve()
	caller := r.call.Caller
	switch {
	case message == nil:
	case message.Method == protocol.NotifyLog && !caller.Client.WantsLog(message.Text("level")):
		return // The edge handles logging/setLevel, so a worker need not filter.
	case message.Method == bus.NotifyWithdraw:
		r.inner.withdraw(message.Get("requestId"))
		return
	case message.Method == bus.MethodInvoke && message.IsRequest():
		r.startInner(at, message)
		message = nil // The client learns only that the call has started.
	}
	isQuestion := message != nil && message.IsRequest()
	if caller.Session == nil && (message == nil || isQuestion) {
		// A modern client takes no requests. And an error still needs its own HTTP status, so nothing is sent before it must be.
		return
	}
	var eventID string
	if caller.CanResume() {
		eventID = call.EventID(at, r.call.Request.ID)
	}
	err := r.send(eventID, message)
	if isQuestion {
		r.asked = append(r.asked[max(0, len(r.asked)+1-maxAsked):], bytes.Clone(message.ID))
		r.declineIfUnasked(message, err)
	}
}

// declineIfUnasked answers a question for a client that will never see it. After any other error, the client may yet resume the call.
func (r *relay) declineIfUnasked(question *protocol.Message, sendErr error) {
	var cause error
	if declined, ok := errors.AsType[call.Declined](sendErr); ok {
		cause = declined.Err
	} else if errors.Is(sendErr, call.ErrCannotStream) {
		cause = protocol.Errorf(protocol.CodeInvalidRequest, "the client cannot be asked: %v", sendErr)
	} else {
		return
	}
	r.decline(question.ID, cause)
}

// decline fails a question, unless it has been answered.
func (r *relay) decline(id []byte, cause error) {
	_ = r.router.Answer(r.ctx, r.call.Caller, (&protocol.Message{ID: id}).Fail(cause)) // If the worker cannot be reached, the call ends anyway.
}
