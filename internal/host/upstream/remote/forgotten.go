package remote

import (
	"bytes"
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
	// identifiers differ between two refusals in the same words, as the ids of requests and traces do, and times.
	identifiers = regexp.MustCompile(`[\w-]*\d[\w-]*`)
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

// hasSameCode compares JSON-RPC errors by their code, and others by their status.
func hasSameCode(a, b error) bool {
	first, isAnswer := errors.AsType[serverError](a)
	if second, ok := errors.AsType[serverError](b); isAnswer && ok {
		return first.response.ErrorCode() == second.response.ErrorCode()
	}
	return failsAlike(a, b)
}

// proveForgotten finds out whether a request has failed because the server does not know the client's session.
// If so, it returns how the harmless question has failed, and otherwise nil.
func (c *Client) proveForgotten(ctx context.Context, failure error) error {
	if !mayMeanForgotten(failure) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, forgottenWait)
	defer cancel()
	method := protocol.MethodPing
	if namesNoHandshake.MatchString(failure.Error()) {
		method = protocol.Lists[protocol.Tools].Method // A ping needs no handshake.
	}
	inOld := c.ask(ctx, method)
	if !hasSameCode(failure, inOld) {
		return nil
	}
	fresh := Dial(c.server, peer.Options{Client: c.peer.Client(), Notice: func(*protocol.Message) {}})
	defer func() { _ = fresh.Close() }()
	if fresh.peer.Open(ctx, nil) != nil {
		return nil
	}
	// A server may refuse the question in any session. Then the words must tell the two refusals apart.
	inFresh := fresh.ask(ctx, method)
	if inFresh == nil || ctx.Err() == nil && failsAlike(failure, inOld) && !failsAlike(failure, inFresh) {
		return inOld
	}
	return nil
}

// endSession follows a failure for which the session is forgotten. A call may also have run, and then ended the session itself.
// So it counts as not started only if it got a status from 400 to 499, in the words that the harmless question got.
func (r *postRequest) endSession(failure, proof error) error {
	notStarted := r.lose()
	refusal, hasStatus := errors.AsType[httpError](failure)
	other, _ := errors.AsType[httpError](proof)
	wasRefused := hasStatus && refusal.code < http.StatusInternalServerError &&
		bytes.Equal(identifiers.ReplaceAll(refusal.body, nil), identifiers.ReplaceAll(other.body, nil))
	_, hasTarget := r.request.Target()
	onlyReads := r.call == nil || hasTarget && r.request.Method != protocol.MethodCallTool
	if onlyReads || wasRefused {
		return notStarted
	}
	return protocol.Failuref(protocol.OutcomeUnknown,
		"%v, and does not say whether the call ran; it may have taken effect, so check before you repeat it", errSessionLost)
}

// lacksOnlyTheList tells a 404 for a list that the server does not have, such as its resources, from one for the session.
func (r *postRequest) lacksOnlyTheList(ctx context.Context) bool {
	kind, isList := protocol.KindListedBy(r.request.Method)
	return isList && kind != protocol.Tools && !errors.Is(r.ask(ctx, protocol.MethodPing), errSessionLost)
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
