package duplex

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/weft-mcp/weft/internal/cancels"
	"github.com/weft-mcp/weft/internal/edge"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/internal/runners"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// inputGrace is how long calls may go on when their client has finished sending, as a shell pipeline does at once.
	inputGrace = 3 * time.Second
	// flushGrace is how long the responses of the last calls may take to leave.
	flushGrace = 2 * time.Second
)

// connection is one client. A legacy client's session begins and ends with it.
type connection struct {
	hub    *Hub
	edge   *edge.Edge
	client Client
	link   Link
	out    *outgoing

	life     context.Context
	end      context.CancelCauseFunc
	calls    context.Context // ends before life, so that each call can still be answered
	endCalls context.CancelCauseFunc

	// Answers have room of their own, since calls that wait for them may fill all other.
	requestRoom, oneWayRoom  *semaphore.Weighted
	requests, oneWays, pumps sync.WaitGroup
	runners                  *runners.Pool

	running cancels.Registry // in the groups groupCalls and groupListens

	mu      sync.Mutex
	closing error // why no more requests are taken

	// Only the goroutine in read uses the session, until that has returned.
	session *session
}

func newConnection(ctx context.Context, hub *Hub, client Client, link Link) *connection {
	c := &connection{
		hub: hub, edge: hub.edge, client: client, link: link,
		requestRoom: semaphore.NewWeighted(room), oneWayRoom: semaphore.NewWeighted(room), runners: runners.New(),
	}
	c.life, c.end = context.WithCancelCause(ctx)
	c.calls, c.endCalls = context.WithCancelCause(c.life)
	c.out = newOutgoing(c.life, c.end, c.edge.Budget(), client.Identity.User)
	return c
}

func (c *connection) run() error {
	inputEnded := make(chan error, 1)
	c.pumps.Go(func() { inputEnded <- c.read() })
	c.pumps.Go(func() { c.out.writeTo(c.link) })

	grace, cause := c.supervise(inputEnded)
	c.windDown(grace, cause)
	c.end(cause)
	c.pumps.Wait()
	c.runners.Stop(context.WithoutCancel(c.life))
	c.oneWays.Wait()
	c.endSession()
	c.out.discard()
	return cause
}

// supervise returns how long running calls may still take, and why the connection must end.
func (c *connection) supervise(inputEnded <-chan error) (time.Duration, error) {
	valid, release := c.hub.whileValid(c.life, c.newCaller())
	defer release()
	ticker := time.NewTicker(backlogPatience)
	defer ticker.Stop()
	var expired <-chan time.Time
	if expires := c.client.Identity.Expires; !expires.IsZero() {
		expired = time.After(time.Until(expires))
	}
	finished := make(chan struct{})
	for {
		select {
		case <-valid.Done():
			return 0, context.Cause(valid)
		case <-expired:
			// Running calls may finish, however long they take, so supervision goes on meanwhile.
			c.refuseRequests(policy.ErrExpired)
			c.pumps.Go(func() {
				c.requests.Wait()
				close(finished)
			})
		case <-finished:
			return 0, policy.ErrExpired
		case <-c.hub.stopping:
			return c.hub.drain, ErrStopping
		case err := <-inputEnded:
			if errors.Is(err, io.EOF) || isRefusal(err) {
				return inputGrace, err
			}
			return 0, err
		case <-ticker.C:
			c.out.checkBacklog()
			c.runners.Trim()
		}
	}
}

// refuseRequests lets no more begin, and ends the subscriptions, which would never end by themselves.
func (c *connection) refuseRequests(cause error) {
	c.mu.Lock()
	c.closing = cause
	c.mu.Unlock()
	c.running.Cancel(groupListens, nil, nil)
}

func (c *connection) windDown(grace time.Duration, cause error) {
	c.refuseRequests(cause)
	defer time.AfterFunc(grace, func() { c.endCalls(errCutShort) }).Stop()
	defer time.AfterFunc(grace+flushGrace, func() { c.end(cause) }).Stop()
	c.requests.Wait()
	c.out.close()
	c.link.Close(c.life, cause)
}

var errCutShort = errors.New("its connection is closing")

func (c *connection) newCaller() *call.Caller {
	return &call.Caller{Identity: c.client.Identity, Endpoint: c.client.Endpoint}
}

func (c *connection) read() error {
	for {
		data, err := c.link.Read(c.life)
		if isRefusal(err) {
			// Its id is unknown, so only the end of the connection frees the client that waits for it.
			c.respond(c.reject(new(protocol.Message), err))
		}
		if err != nil {
			return err
		}
		data, err = protocol.Validate(data)
		switch {
		case err != nil:
			c.respond(c.reject(new(protocol.Message), err))
		case protocol.IsArray(data):
			c.takeBatch(data)
		default:
			c.take(data, c.respondHeld, true)
		}
	}
}

// isRefusal reports whether Link.Read has left a message unread, for its size or for lack of room.
func isRefusal(err error) bool {
	failure, ok := errors.AsType[*protocol.Error](err)
	return ok && (failure.Reason == protocol.TooLarge || failure.Reason == protocol.Overloaded) && !errors.Is(err, errTooSlow)
}

// reject returns the response to a message that Handle will not see, and records it.
func (c *connection) reject(message *protocol.Message, err error) *protocol.Message {
	c.edge.Recorder().Reject(c.newCaller(), message, err)
	return message.Fail(err)
}

func (c *connection) respond(response *protocol.Message) { c.respondHeld(response, nil) }

// respondHeld is a responder.
func (c *connection) respondHeld(response *protocol.Message, lease *share.Lease) {
	if response != nil {
		_ = c.out.send(c.life, queued{data: response.Append(nil), lease: lease}) // It fails only when the connection has ended.
	}
}
