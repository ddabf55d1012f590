package duplex

import (
	"context"
	"errors"
	"time"

	"github.com/weft-mcp/weft/internal/cancels"
	"github.com/weft-mcp/weft/internal/edge/budget"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// room bounds the bytes of a connection's running requests. Each counts as at
	// least its share of maxRequests.
	room        = 128 << 20
	maxRequests = 1024
	// roomWait is how long a request waits for room. All that follows it waits too, cancels included.
	roomWait = time.Second
)

// The groups of a connection's running requests.
const groupCalls, groupListens = "calls", "listens"

var errNoRoom = protocol.Failuref(protocol.Overloaded,
	"one connection runs at most %d requests, or %d MiB of them; this one did not run, so try again shortly", maxRequests, room>>20)

// request is a running request. It implements call.Sink.
type request struct {
	call.Discard
	out     *outgoing
	message *protocol.Message
	ctx     context.Context
	entry   *cancels.Entry
	hasSent bool
	size    int // of the message
	body    *share.Lease
	// The results of a batch go out together, so one must not wait for room that the others keep.
	isAlone  bool
	reserved *share.Lease // for the response
}

// responder takes a response with its lease. Both may be nil.
type responder func(*protocol.Message, *share.Lease)

func (r *request) Keep(lease *share.Lease) {
	if !r.isAlone {
		lease.Release()
		return
	}
	r.reserved.Release()
	r.reserved = lease
}

// weightOf returns what a message of that size takes of its connection's room.
func weightOf(size int) int64 { return int64(max(size, room/maxRequests)) }

func (r *request) Send(_ string, message *protocol.Message) error {
	if message == nil || r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	r.hasSent = true
	return r.out.offer(r.ctx, message)
}

// take handles one message of valid JSON. It calls respond once, now or later, with the response or nil.
func (c *connection) take(data []byte, respond responder, isAlone bool) {
	message, err := protocol.ParseValid(data)
	switch {
	case err != nil:
		respond(c.reject(message, err), nil)
	case message.IsRequest():
		if err := c.startRequest(&request{out: c.out, message: message, size: len(data), isAlone: isAlone}, respond); err != nil {
			respond(c.reject(message, err), nil)
		}
	case message.Method == protocol.NotifyCancelled:
		c.cancel(message.Get("requestId"))
		respond(nil, nil)
	default:
		c.passOn(message, len(data))
		respond(nil, nil)
	}
}

// startRequest runs initialize before the next message is read, since that needs
// its session, and every other request on a goroutine.
func (c *connection) startRequest(r *request, respond responder) error {
	message := r.message
	isHello := message.Method == protocol.MethodInitialize || message.Method == protocol.MethodDiscover
	if prepare := c.client.Prepare; prepare != nil && message.Method != protocol.MethodPing && (!isHello || c.client.Endpoint.Service != "") {
		c.client.Prepare = nil
		prepare(c.life)
	}
	if err := c.admit(r); err != nil {
		return err
	}
	if message.Method == protocol.MethodInitialize {
		c.initialize(r, respond)
		c.release(r)
		return nil
	}
	session := c.session
	c.runners.Go(func() {
		defer c.release(r)
		response := c.handle(r.ctx, session, message, r)
		response, lease := c.out.budget.Fit(c.out.user, message, response, r.reserved)
		if errors.Is(context.Cause(r.ctx), call.ErrCancelled) {
			lease.Release()
			respond(nil, nil) // MCP forbids any further message about it.
			return
		}
		respond(response, lease)
		if message.Method == protocol.MethodListen && r.hasSent {
			c.respond(endOfSubscription(message.ID))
		}
	})
	return nil
}

// endOfSubscription is how MCP tells a client, where all requests share one channel, that the server has ended a subscriptions/listen.
func endOfSubscription(id []byte) *protocol.Message {
	return protocol.NewRequest(nil, protocol.NotifyCancelled, protocol.Object(nil).With("requestId", id).WithMeta(protocol.MetaSubscriptionID, id))
}

// admit counts a request as running. Unless it fails, release must follow.
func (c *connection) admit(r *request) error {
	if err := c.takeRoom(r); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing != nil {
		c.freeRoom(r)
		return protocol.Failuref(protocol.Unavailable, "the request did not run: %v", c.closing)
	}
	group := groupCalls
	if r.message.Method == protocol.MethodListen {
		group = groupListens
	}
	r.ctx, r.entry = c.running.Start(c.calls, group, r.message.ID)
	c.requests.Add(1)
	return nil
}

// takeRoom counts a request on its connection, and in its user's share of the edge.
func (c *connection) takeRoom(r *request) error {
	if !c.requestRoom.TryAcquire(weightOf(r.size)) {
		ctx, cancel := context.WithTimeout(c.calls, roomWait)
		defer cancel()
		if c.requestRoom.Acquire(ctx, weightOf(r.size)) != nil {
			return errNoRoom
		}
	}
	var ok bool
	r.body, ok = c.out.budget.HoldRequest(c.out.user, r.size)
	if !ok || !c.out.budget.Enter(c.out.user, r.cost()) {
		r.body.Release()
		c.requestRoom.Release(weightOf(r.size))
		return budget.ErrBusy
	}
	return nil
}

func (r *request) cost() int { return budget.CallBytes + min(r.size, budget.FreeRequest) }

func (c *connection) freeRoom(r *request) {
	c.out.budget.Leave(c.out.user, r.cost())
	r.body.Release()
	c.requestRoom.Release(weightOf(r.size))
}

func (c *connection) release(r *request) {
	r.entry.Remove()
	c.freeRoom(r)
	c.requests.Done()
}

func (c *connection) handle(ctx context.Context, s *session, message *protocol.Message, sink call.Sink) *protocol.Message {
	caller, err := c.attach(ctx, s)
	if err != nil {
		return c.reject(message, err)
	}
	caller.IsAdmitted = message.IsResponse() // A call that outlasts the token may still need its answers.
	return c.edge.Handle(ctx, caller, message, sink)
}

// cancel needs no other edge, since all calls of a connection run on this one.
func (c *connection) cancel(id []byte) {
	if id != nil {
		c.running.Cancel(groupCalls, id, call.ErrCancelled)
		c.running.Cancel(groupListens, id, call.ErrCancelled)
	}
}

// passOn hands the edge an answer or a notification. JSON-RPC has no way to refuse either.
func (c *connection) passOn(message *protocol.Message, size int) {
	if c.oneWayRoom.Acquire(c.life, weightOf(size)) != nil {
		return
	}
	// It goes on with no room too, since the calls that hold the room may be waiting for it.
	lease, _ := c.out.budget.HoldRequest(c.out.user, size)
	session := c.session
	c.oneWays.Go(func() {
		defer c.oneWayRoom.Release(weightOf(size))
		defer lease.Release()
		c.handle(c.calls, session, message, &request{out: c.out, ctx: c.calls})
	})
}
