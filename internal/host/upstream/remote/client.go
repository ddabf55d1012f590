package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/protocol"
)

const deleteTimeout = 2 * time.Second

var errSessionLost = errors.New("the server has ended the session, or was restarted")

// Client talks to one server, in one session if the server hands those out.
// It implements pool.Upstream and peer.Sender.
type Client struct {
	server  *Server
	peer    *peer.Peer
	cookies *cookies
	// mayBeDown is that of peer.Options.
	mayBeDown func()

	ctx   context.Context
	end   context.CancelCauseFunc
	group sync.WaitGroup

	hasRepeated atomic.Bool // see isWorthRepeating

	mu sync.Mutex
	// session and revision are what a legacy handshake has settled.
	session, revision string
	// endpoint is where the messages of HTTP+SSE are posted.
	endpoint string
	// lacksStandingStream says that nothing can come but in answer to a POST.
	lacksStandingStream bool
	// lastAskID counts down, so that it never meets an id of the peer.
	lastAskID int64
	// mirrored holds the arguments that a modern call repeats in headers, by tool.
	mirrored map[string][]protocol.MirroredParam
}

// Dial returns a client. Its first message makes the first request.
func Dial(server *Server, options peer.Options) *Client {
	c := &Client{server: server, mayBeDown: options.MayBeDown, mirrored: map[string][]protocol.MirroredParam{}}
	c.cookies = newCookies(server.User, c.HasSession)
	options.Unattributed = true // Even over Streamable HTTP, many servers ask on the standing stream.
	c.peer = peer.New(c, options)
	c.ctx, c.end = context.WithCancelCause(context.Background())
	c.group.Go(func() {
		<-c.ctx.Done()
		c.peer.Close(errBroken)
	})
	return c
}

// Peer implements pool.Upstream.
func (c *Client) Peer() *peer.Peer { return c.peer }

// HasSession implements pool.Upstream.
func (c *Client) HasSession() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.session != "" || c.endpoint != ""
}

// spawn runs a goroutine that Close waits for, unless the client has ended.
func (c *Client) spawn(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.group.Go(work)
	}
}

// Close implements pool.Upstream.
func (c *Client) Close() error {
	c.mu.Lock()
	c.end(nil)
	c.mu.Unlock()
	c.group.Wait()
	if cause := context.Cause(c.ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	if header := c.sessionHeader(); header.Get(protocol.HeaderSession) != "" {
		ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
		defer cancel()
		if response, err := c.serverFor(nil).Do(ctx, http.MethodDelete, c.server.URL.String(), header, nil); err == nil {
			_ = response.Body.Close()
		}
	}
	return nil
}

// lose ends a client whose session the server does not know, so that it cannot have run the request.
func (c *Client) lose() error {
	c.end(errSessionLost)
	return fmt.Errorf("%w: %w", host.ErrNotStarted, errSessionLost)
}

// Send implements peer.Sender. Over Streamable HTTP it returns when the response has been received.
func (c *Client) Send(ctx context.Context, message *protocol.Message, call *host.Call) error {
	err := c.send(ctx, message, call)
	c.noteIfDown(ctx, err)
	return err
}

func (c *Client) noteIfDown(ctx context.Context, err error) {
	if c.mayBeDown != nil && errors.Is(err, peer.ErrServerDown) && ctx.Err() == nil && c.ctx.Err() == nil {
		c.mayBeDown()
	}
}

func (c *Client) send(ctx context.Context, message *protocol.Message, call *host.Call) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()

	c.mu.Lock()
	endpoint := c.endpoint
	c.mu.Unlock()
	switch {
	case endpoint != "":
		return c.postToEndpoint(ctx, endpoint, message, call)
	case c.server.Transport == SSE && message.Method == protocol.MethodInitialize:
		return c.openSSE(ctx, message)
	case c.server.Transport == SSE:
		return protocol.Errorf(protocol.CodeMethodNotFound, "HTTP+SSE has only the legacy revisions")
	}
	err := c.deliver(ctx, message, call)
	failure, _ := errors.AsType[*protocol.Error](err)
	status, _ := errors.AsType[httpError](err)
	switch {
	case failure == nil:
	case message.Method == protocol.MethodDiscover && failure.Reason == protocol.OutcomeUnknown:
		return protocol.Errorf(protocol.CodeMethodNotFound, "%v", err) // A legacy server may fail on it in any way.
	case message.Method == protocol.MethodInitialize && c.server.Transport == Detect &&
		(failure.Code == protocol.CodeInvalidRequest || status.code >= http.StatusInternalServerError):
		if second := c.openSSE(ctx, message); second == nil || protocol.AsError(second).Reason == protocol.Unavailable {
			return second
		}
	}
	return err
}

// serverFor returns the server with the cookies for a call, or with nil for the client's own request.
func (c *Client) serverFor(call *host.Call) *Server {
	server := *c.server
	server.cookies = c.cookies
	if call != nil {
		server.caller = call.Caller.User
	}
	return &server
}

func (c *Client) sessionHeader() http.Header {
	c.mu.Lock()
	defer c.mu.Unlock()
	header := http.Header{}
	if c.session != "" {
		header.Set(protocol.HeaderSession, c.session)
	}
	if c.revision != "" {
		header.Set(protocol.HeaderRevision, c.revision)
	}
	return header
}
