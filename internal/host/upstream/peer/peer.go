// Package peer is the client end of one JSON-RPC connection to an MCP server,
// shared by many calls. It is the same for every transport.
package peer

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/cancels"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/protocol"
)

// Sender carries messages to a server. What comes back goes to Peer.Receive.
type Sender interface {
	// Send is called concurrently. Call is the call that the message belongs to, or
	// nil. An error that wraps host.ErrNotStarted says that the message never left.
	Send(ctx context.Context, message *protocol.Message, call *host.Call) error
}

// ErrServerDown is in a Sender's error if the server itself has not answered, as when a proxy has in its place.
var ErrServerDown = errors.New("the server is down")

// Options configure a Peer.
type Options struct {
	// Client is how the peer introduces itself. Its revision sets the connection's era.
	Client protocol.Client
	// Notice takes each notification that belongs to no call, such as list_changed.
	// It must not block.
	Notice func(notification *protocol.Message)
	// Question, if set, answers the server's requests. Ask puts one to the client that it belongs to.
	Question func(ctx context.Context, question *protocol.Message, ask func() (*protocol.Message, error)) (*protocol.Message, error)
	// Abandoned, if set, hears that the oldest running call has ended with no answer. It must not block.
	Abandoned func(cause error)
	// MayBeDown, if set, hears that the transport has met ErrServerDown. It must not block.
	MayBeDown func()
	// Unattributed says that the transport cannot tell which call a message of the server belongs to.
	Unattributed bool
}

// Peer gives each request an id and a progress token of its own, so that those
// of different callers never meet, and leads what the server sends to its call.
type Peer struct {
	sender  Sender
	options Options
	hello   protocol.Object // set by Open

	ctx   context.Context // ends with Close
	close context.CancelCauseFunc
	group sync.WaitGroup

	mu        sync.Mutex
	lastID    int64
	answered  int64 // the newest request that has had a response, even a late one
	pending   map[int64]*pending
	questions cancels.Registry    // the server's open requests, each in the group of its id
	watches   map[string]*watch   // by URI
	relisten  chan struct{}       // see restartListening
	behaviors map[string]behavior // by subject
	changed   chan struct{}       // closed when a call ends or asks
}

// pending is a request that the server has not answered.
type pending struct {
	call     *host.Call             // nil for the peer's own
	response chan *protocol.Message // carries nil for a failure
	failure  error
	// acknowledged is set for subscriptions/listen, which never owns a question or a log line.
	acknowledged chan protocol.Object
	isHello      bool
	// subject is set for a call that takes turns, to what subjectOf returns.
	subject string

	// Guarded by the peer's lock.
	number       int64
	questions    int  // that are open
	cancelled    bool // by its caller
	mayHaveAsked bool // it ran when a question had to be refused
}

func (w *pending) isCall() bool { return w.call != nil && w.acknowledged == nil }

func (w *pending) outcome(response *protocol.Message) (*protocol.Message, error) {
	return response, w.failure
}

// New returns a peer that is ready for Receive. Call Open before any call, and Close at the end.
func New(sender Sender, options Options) *Peer {
	p := &Peer{
		sender: sender, options: options, relisten: make(chan struct{}, 1),
		pending: map[int64]*pending{}, watches: map[string]*watch{},
		behaviors: map[string]behavior{},
	}
	p.ctx, p.close = context.WithCancelCause(context.Background())
	return p
}

// Close fails the open requests with cause, and waits for the peer's goroutines.
func (p *Peer) Close(cause error) {
	p.mu.Lock()
	p.close(cause)
	p.mu.Unlock()
	p.group.Wait()
}

// Done is closed when the peer is.
func (p *Peer) Done() <-chan struct{} { return p.ctx.Done() }

// Err returns the cause with which the peer was closed, or nil.
func (p *Peer) Err() error { return context.Cause(p.ctx) }

// spawn runs a goroutine that Close waits for, unless the peer is closed.
func (p *Peer) spawn(work func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.group.Go(work)
	return true
}

func (p *Peer) era() protocol.Era { return p.options.Client.Era() }

// Call is host.Backend.Call for a request in the connection's era.
func (p *Peer) Call(ctx context.Context, call *host.Call) (*protocol.Message, error) {
	switch {
	case call.Request.Method == bus.MethodWatch:
		return nil, p.watch(ctx, call)
	case !call.Request.IsRequest():
		return nil, p.sender.Send(ctx, call.Request, call)
	}
	waiting := &pending{call: call}
	if p.options.Unattributed && p.era() == protocol.Legacy && call.Caller.TakesQuestions() {
		waiting.subject = subjectOf(call.Request)
	}
	return p.roundTrip(ctx, call.Request, waiting)
}

// Track counts a call as running on this connection, although it reaches the
// server another way, until the returned function is called.
func (p *Peer) Track(call *host.Call) (done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	id := p.registerLocked(&pending{call: call})
	return func() { p.unregister(id) }
}

// WatchAnswers returns a function that reports whether the server has since answered the newest request, or a later one.
func (p *Peer) WatchAnswers() (hasCaughtUp func() bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	awaited := max(p.lastID, p.answered+1)
	return func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.answered >= awaited
	}
}

// Request sends a request of the peer's own, for call if that is not nil, and returns the result.
func (p *Peer) Request(ctx context.Context, call *host.Call, method string, params protocol.Object) (protocol.Object, error) {
	return p.request(ctx, call, method, p.options.Client.Introduce(params))
}

func (p *Peer) request(ctx context.Context, call *host.Call, method string, params protocol.Object) (protocol.Object, error) {
	isHello := method == protocol.MethodInitialize || method == protocol.MethodDiscover
	response, err := p.roundTrip(ctx, protocol.NewRequest(nil, method, params), &pending{call: call, isHello: isHello})
	if err != nil {
		return nil, err
	}
	return response.Result, response.Err()
}

func (p *Peer) registerLocked(request *pending) int64 {
	p.lastID++
	request.number, p.pending[p.lastID] = p.lastID, request
	return p.lastID
}

// admit registers a request when its turn has come.
func (p *Peer) admit(ctx context.Context, request *pending) (number int64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if request.subject != "" {
		err = p.awaitTurnLocked(ctx, request)
	}
	if p.ctx.Err() != nil {
		return 0, fmt.Errorf("%w: %w", host.ErrNotStarted, context.Cause(p.ctx))
	}
	if err != nil {
		return 0, err
	}
	return p.registerLocked(request), nil
}

func (p *Peer) unregister(id int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pending, id)
	p.wakeLocked()
}

// markCancelled reports whether the request was the oldest call that still ran.
func (p *Peer) markCancelled(request *pending) (wasOldest bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	request.cancelled = true
	for number, other := range p.pending {
		if number < request.number && other.isCall() && !other.cancelled {
			return false
		}
	}
	return request.isCall()
}

// roundTrip sends a request under an id of the peer's own, and waits for its response.
func (p *Peer) roundTrip(ctx context.Context, request *protocol.Message, waiting *pending) (*protocol.Message, error) {
	waiting.response = make(chan *protocol.Message, 1)
	number, err := p.admit(ctx, waiting)
	if err != nil {
		return nil, err
	}
	id := strconv.AppendInt(nil, number, 10)
	request = request.WithID(id)
	if request.Meta().Get(protocol.MetaProgressToken) != nil {
		request.Params = request.Params.WithMeta(protocol.MetaProgressToken, id)
	}
	if err := p.sender.Send(ctx, request, waiting.call); err != nil && ctx.Err() == nil {
		p.unregister(number)
		return nil, err
	}
	select {
	case response := <-waiting.response:
		return waiting.outcome(response)
	case <-p.ctx.Done():
		if len(waiting.response) > 0 {
			return waiting.outcome(<-waiting.response)
		}
		return nil, context.Cause(p.ctx)
	case <-ctx.Done():
		if p.markCancelled(waiting) && p.options.Abandoned != nil {
			p.options.Abandoned(context.Cause(ctx))
		}
		if waiting.acknowledged != nil {
			p.cancelRequest(number, waiting, listenGrace)
		} else {
			p.spawn(func() { p.cancelRequest(number, waiting, cancelGrace) })
		}
		return nil, context.Cause(ctx)
	}
}
