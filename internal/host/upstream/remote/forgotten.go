package remote

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/protocol"
)

// MCP has a server answer 404 for a session that it does not know. Real ones also answer 401, 403, 500, or a JSON-RPC error
// inside a 200, just as they do for a call that has failed, and may have written. So the client asks a harmless question twice.
// The session is forgotten if the question fails as the call did, and does not fail so in a new session.

const forgottenWait = 5 * time.Second

var (
	namesSession     = regexp.MustCompile(`(?i)session`)
	namesNoHandshake = regexp.MustCompile(`(?i)initiali[sz]`)
)

// serverError is a server's JSON-RPC error in answer to a request.
type serverError struct{ response *protocol.Message }

func (e serverError) Error() string { return e.response.Err().Error() }

// mayMeanForgotten spares the questions where a failure plainly is the request's own.
func mayMeanForgotten(failure error) bool {
	if answer, ok := errors.AsType[serverError](failure); ok {
		code := answer.response.ErrorCode()
		isOwn := code == protocol.CodeMethodNotFound || code == protocol.CodeInvalidParams
		return !isOwn || namesSession.MatchString(failure.Error()) || namesNoHandshake.MatchString(failure.Error())
	}
	status, ok := errors.AsType[httpError](failure)
	return ok && status.code != http.StatusTooManyRequests && status.code != http.StatusRequestEntityTooLarge && status.code <= http.StatusInternalServerError
}

// failsAlike compares JSON-RPC errors by their text, and others by their status, since a body may name the request.
func failsAlike(a, b error) bool {
	if _, ok := errors.AsType[serverError](a); ok {
		return b != nil && a.Error() == b.Error()
	}
	status, _ := errors.AsType[httpError](a)
	other, ok := errors.AsType[httpError](b)
	return ok && other.code == status.code
}

// isForgotten reports whether a request in the client's session has failed because the server does not know that.
func (c *Client) isForgotten(ctx context.Context, failure error) bool {
	if !mayMeanForgotten(failure) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, forgottenWait)
	defer cancel()
	method := protocol.MethodPing
	if namesNoHandshake.MatchString(failure.Error()) {
		method = protocol.Lists[protocol.Tools].Method // A ping needs no handshake.
	}
	if !failsAlike(failure, c.ask(ctx, method)) {
		return false
	}
	fresh := Dial(c.server, peer.Options{Client: c.peer.Client(), Notice: func(*protocol.Message) {}})
	defer func() { _ = fresh.Close() }()
	if fresh.peer.Open(ctx, nil) != nil {
		return false
	}
	inFresh := fresh.ask(ctx, method)
	return ctx.Err() == nil && !failsAlike(failure, inFresh)
}

// endSession follows a failure for which the session is forgotten. Only a status from 400 to 499 proves that the request has not run.
func (r *postRequest) endSession(failure error) error {
	notStarted := r.lose()
	status, hasStatus := errors.AsType[httpError](failure)
	_, hasTarget := r.request.Target()
	onlyReads := r.call == nil || hasTarget && r.request.Method != protocol.MethodCallTool
	if onlyReads || hasStatus && status.code < http.StatusInternalServerError {
		return notStarted
	}
	return protocol.Failuref(protocol.OutcomeUnknown,
		"%v, and does not say whether the call ran; it may have taken effect, so check before you repeat it", errSessionLost)
}

// ask sends a request past the peer, and returns its failure.
func (c *Client) ask(ctx context.Context, method string) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	c.mu.Lock()
	c.lastAskID--
	id := strconv.AppendInt(nil, c.lastAskID, 10)
	c.mu.Unlock()
	r := &postRequest{Client: c, request: protocol.NewRequest(id, method, protocol.Object("{}")), hangUp: hangUp}
	return r.post(ctx)
}
