package remote

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/protocol"
)

const (
	eventStream = "text/event-stream"
	// lingering is how long a stream may stay open after its response. One that ends leaves its connection for the next call.
	lingering   = 20 * time.Millisecond
	maxResumes  = 5
	maxMirrored = 20_000
)

// A server expects back the revision that it has named, even one that Weft does not know.
var revisionDate = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)

var errResultTooLarge = protocol.Failuref(protocol.TooLarge,
	"the call ran, but its result is larger than %d MiB; ask for less", protocol.MaxMessageSize>>20)

// postRequest is one POST, and all that comes back for it.
type postRequest struct {
	*Client
	request  *protocol.Message
	call     *host.Call
	hangUp   func()
	events   eventReader
	answered bool
	// failure is the response if that is an error, or cannot be read. The peer has not got it.
	failure error
	// hasSpoken says that something else came before the response.
	hasSpoken bool
}

// deliver posts a message, and gives the peer what comes back.
func (c *Client) deliver(ctx context.Context, message *protocol.Message, call *host.Call) error {
	posting, hangUp := context.WithCancel(ctx)
	defer hangUp()
	r := &postRequest{Client: c, request: message, call: call, hangUp: hangUp}
	err := r.post(posting)
	if err == nil {
		return nil
	}
	if message.IsRequest() && !r.hasSpoken && c.HasSession() {
		if proof := c.proveForgotten(ctx, err); proof != nil {
			return r.endSession(err, proof)
		}
	}
	if answer, ok := errors.AsType[serverError](err); ok {
		c.peer.Receive(ctx, answer.response, call)
		return nil
	}
	return err
}

// post fails with a serverError for a response that is an error.
func (r *postRequest) post(ctx context.Context) error {
	c, message := r.Client, r.request
	header := c.headerFor(message)
	if message.Method == protocol.NotifyCancelled {
		// The request's own stream is closed, so no response will come. For a modern server that says it all.
		defer c.peer.Fail(message.Get("requestId"), context.Canceled)
		if header.Get(protocol.HeaderRevision) == "" {
			return nil
		}
	}
	response, err := c.serverFor(r.call).Do(ctx, http.MethodPost, c.server.URL.String(), header, message.Append(nil))
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	switch {
	case response.StatusCode >= http.StatusMultipleChoices:
		return r.refused(ctx, response, header.Get(protocol.HeaderSession) != "")
	case message.Method == protocol.NotifyInitialized:
		c.openStandingStream(ctx)
		return nil
	case !message.IsRequest():
		return nil
	}
	c.noteSession(message, response.Header.Get(protocol.HeaderSession))
	return cmp.Or(r.read(ctx, response), r.failure)
}

// noteSession takes the session's id from the answer to initialize, or a new one for that session from a later answer.
func (c *Client) noteSession(request *protocol.Message, id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if request.Method == protocol.MethodInitialize || c.session != "" && id != "" {
		c.session = id
	}
}

func (c *Client) headerFor(message *protocol.Message) http.Header {
	header := c.sessionHeader()
	if revision := message.Meta().Text(protocol.MetaRevision); protocol.EraOf(revision) == protocol.Modern {
		header = http.Header{protocol.HeaderRevision: {revision}, protocol.HeaderMethod: {message.Method}}
		target, hasTarget := message.Target()
		if hasTarget {
			header.Set(protocol.HeaderName, protocol.EncodeHeader(target))
		}
		if message.Method == protocol.MethodCallTool {
			c.mirror(header, target, message.Object("arguments"))
		}
	}
	header.Set("Content-Type", "application/json")
	header.Set("Accept", "application/json, "+eventStream)
	return header
}

func (c *Client) mirror(header http.Header, tool string, arguments protocol.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, param := range c.mirrored[tool] {
		if value, _ := param.Value(arguments); protocol.IsString(value) {
			header.Set(param.Header, protocol.EncodeHeader(protocol.Text(value)))
		} else if value != nil {
			header.Set(param.Header, protocol.EncodeHeader(string(value)))
		}
	}
}

// The specification asks for 404, but many servers answer 400 for a session that they do not know.
// Go-sdk answers 400, and no JSON, for a method that it does not know.
var (
	unknownSession = regexp.MustCompile(`(?i)session|not initialized`)
	unknownMethod  = regexp.MustCompile(`(?i)not handled|unknown method|method not found`)
)

func (r *postRequest) refused(ctx context.Context, response *http.Response, inSession bool) error {
	status, body := response.StatusCode, readErrorBody(response)
	messages, _ := peer.Parse(bytes.Clone(body))
	isError := len(messages) == 1 && messages[0].Error != nil && messages[0].ErrorCode() != 0
	isAnswer := isError && r.request.IsRequest() && bytes.Equal(messages[0].ID, r.request.ID)
	switch {
	case status == http.StatusBadRequest && !isError && unknownMethod.Match(body):
		return protocol.Errorf(protocol.CodeMethodNotFound, "the server has no method %.80q", r.request.Method)
	case status == http.StatusForbidden && !isError && r.request.Method == protocol.MethodDiscover:
		// A gateway may forbid the methods that it does not know. If the credentials are at fault, initialize says so.
		return protocol.Errorf(protocol.CodeMethodNotFound, "%v", r.server.statusError(status, body))
	case inSession && status == http.StatusNotFound && (!isAnswer || unknownSession.Match(body)) && !r.lacksOnlyTheList(ctx),
		inSession && status == http.StatusBadRequest && !isAnswer && unknownSession.Match(body):
		return r.lose()
	case isError && r.isWorthRepeating(messages[0]):
		return r.post(ctx)
	case isAnswer, isError && r.request.IsRequest() && status == http.StatusBadRequest && r.request.Method != protocol.MethodInitialize:
		return httpError{serverError{messages[0].WithID(r.request.ID)}, status, body}
	}
	return httpError{r.server.statusError(status, body), status, body}
}

// read goes by the body's first character, since servers get its type wrong.
func (r *postRequest) read(ctx context.Context, response *http.Response) error {
	body := bufio.NewReader(response.Body)
	first, _ := body.Peek(1)
	isJSON := bytes.ContainsAny(first, "{[")
	isStream := !isJSON && (strings.HasPrefix(response.Header.Get("Content-Type"), eventStream) || bytes.ContainsAny(first, "dei:"))
	switch {
	case response.StatusCode == http.StatusAccepted && !isJSON && (!isStream || len(first) == 0) && r.mayAnswerLater():
		return nil
	case isStream:
		return r.follow(ctx, body)
	}
	data, err := io.ReadAll(io.LimitReader(body, protocol.MaxMessageSize+1))
	switch {
	case err != nil:
		return errBroken
	case len(data) > protocol.MaxMessageSize:
		return errResultTooLarge
	}
	r.take(ctx, data)
	if !r.answered {
		return protocol.Errorf(protocol.CodeInvalidRequest,
			`the server of the entry %q answers %s with %.60q, and no JSON-RPC response; check its "url"`,
			r.server.Name, r.request.Method, response.Header.Get("Content-Type"))
	}
	return nil
}

// mayAnswerLater reports whether the response can come on the standing stream.
func (r *postRequest) mayAnswerLater() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.revision != "" && !r.lacksStandingStream
}

// follow reads a stream until its response, and resumes one that breaks.
func (r *postRequest) follow(ctx context.Context, body io.Reader) error {
	take := func(name string, data []byte) {
		if name == "endpoint" {
			r.answered, r.failure = true, protocol.Errorf(protocol.CodeInvalidRequest, `the server of the entry %q speaks HTTP+SSE; check its "type"`, r.server.Name)
		}
		r.take(ctx, data)
		if r.answered {
			time.AfterFunc(lingering, r.hangUp)
		}
	}
	err := r.events.read(body, take)
	delay, attempts := newResumeDelay(), 0
	for !r.answered {
		if errors.Is(err, bufio.ErrTooLong) {
			return errResultTooLarge
		}
		before := r.events.lastID
		canResume := before != "" && r.sessionHeader().Get(protocol.HeaderRevision) != "" && attempts < maxResumes
		if !canResume || !pause.For(ctx, r.events.nextWait(&delay)) {
			return errBroken
		}
		var status int
		status, err = r.get(ctx, r.call, &r.events, func() {}, take)
		if status >= http.StatusBadRequest && status < http.StatusInternalServerError {
			return errBroken
		}
		attempts++
		if r.events.lastID != before || status == http.StatusOK && err == nil && r.events.retry > 0 {
			// The server is there, and has its clients poll.
			delay.Reset()
			attempts = 0
		}
	}
	return nil
}

func (r *postRequest) take(ctx context.Context, data []byte) {
	messages, flaw := peer.Parse(data)
	if messages == nil && bytes.Equal(peer.ResponseID(data), r.request.ID) {
		r.answered, r.failure = true, peer.Unreadable(flaw)
	}
	for _, message := range messages {
		switch {
		case !message.IsResponse() || message.ID != nil && !bytes.Equal(bytes.Trim(message.ID, `"`), r.request.ID):
			r.hasSpoken = true
			r.peer.Receive(ctx, message, r.call)
		case message.Error != nil:
			r.answered, r.failure = true, serverError{message.WithID(r.request.ID)}
		default:
			r.answered = true
			r.note(message.Result)
			r.peer.Receive(ctx, message.WithID(r.request.ID), r.call)
		}
	}
}

// note keeps what later requests need of a result.
func (r *postRequest) note(result protocol.Object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	tools := protocol.Lists[protocol.Tools]
	switch r.request.Method {
	case protocol.MethodInitialize:
		if result != nil {
			r.revision = cmp.Or(revisionDate.FindString(result.Text("protocolVersion")), protocol.Legacy.Newest())
		}
	case tools.Method:
		for tool := range protocol.Elements(result.Get(tools.Field)) {
			name := protocol.Object(tool).Text(tools.Key)
			delete(r.mirrored, name)
			if bytes.Contains(tool, []byte("x-mcp-header")) && len(r.mirrored) < maxMirrored {
				r.mirrored[name] = protocol.MirroredParams(protocol.Object(tool).Object("inputSchema"))
			}
		}
	}
}
