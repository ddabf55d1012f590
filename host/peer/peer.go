// Package peer is the client end of one JSON-RPC connection to an MCP server,
// shared by many calls. It is the same for every transport.
package peer

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/host"
	"github.com/weft-mcp/weft/protocol"
)

// Link carries messages to a server. What comes back goes to Peer.Receive.
type Link interface {
	// Send is called concurrently. Call is the call that the message belongs to, or
	// nil. An error that wraps host.ErrNotStarted says that the message never left.
	Send(ctx context.Context, message *protocol.Message, call *host.Call) error
}

// Options configure a Peer.
type Options struct {
	// Client is how the peer introduces itself. Its revision sets the connection's era.
	Client protocol.Client
	// Notice takes each notification that belongs to no call, such as list_changed.
	// It must not block.
	Notice func(notification *protocol.Message)
}

// Peer gives each request an id and a progress token of its own, so that those
// of different callers never meet, and leads what the server sends to its call.
type Peer struct {
	link    Link
	options Options
	hello   protocol.Object // set by Open

	ctx   context.Context // ends with Close
	close context.CancelCauseFunc
	group sync.WaitGroup

	mu        sync.Mutex
	lastID    int64
	pending   map[int64]*pending
	questions map[string]context.CancelFunc // the server's open requests, by id
	watches   map[string]*watch             // by URI
	relisten  chan struct{}
}

// pending is a request that the server has not answered.
type pending struct {
	call     *host.Call // nil for the peer's own
	response chan *protocol.Message
	// acknowledged is set for subscriptions/listen, which never owns a question or a log line.
	acknowledged chan protocol.Object
}

// New returns a peer that is ready for Receive. Call Open before any call, and Close at the end.
func New(link Link, options Options) *Peer {
	p := &Peer{
		link: link, options: options, relisten: make(chan struct{}, 1),
		pending: map[int64]*pending{}, questions: map[string]context.CancelFunc{}, watches: map[string]*watch{},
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
		return nil, p.link.Send(ctx, call.Request, call)
	}
	return p.exchange(ctx, call.Request, &pending{call: call})
}

// Track counts a call as running on this connection, although it reaches the
// server another way, until the returned function is called.
func (p *Peer) Track(call *host.Call) (done func()) {
	id := p.register(&pending{call: call})
	return func() { p.unregister(id) }
}

// Request sends a request of the peer's own, for call if that is not nil, and returns the result.
func (p *Peer) Request(ctx context.Context, call *host.Call, method string, params protocol.Object) (protocol.Object, error) {
	response, err := p.exchange(ctx, protocol.NewRequest(nil, method, p.options.Client.Introduce(params)), &pending{call: call})
	if err != nil {
		return nil, err
	}
	return response.Result, response.Err()
}

func (p *Peer) register(request *pending) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastID++
	p.pending[p.lastID] = request
	return p.lastID
}

func (p *Peer) unregister(id int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pending, id)
}

func (p *Peer) exchange(ctx context.Context, request *protocol.Message, waiting *pending) (*protocol.Message, error) {
	if p.ctx.Err() != nil {
		return nil, fmt.Errorf("%w: %w", host.ErrNotStarted, context.Cause(p.ctx))
	}
	waiting.response = make(chan *protocol.Message, 1)
	number := p.register(waiting)
	id := strconv.AppendInt(nil, number, 10)
	if request = request.WithID(id); request.Meta().Get(protocol.MetaProgressToken) != nil {
		request.Params = request.Params.WithMeta(protocol.MetaProgressToken, id)
	}
	if err := p.link.Send(ctx, request, waiting.call); err != nil && ctx.Err() == nil {
		p.unregister(number)
		return nil, err
	}
	select {
	case response := <-waiting.response:
		return response, nil
	case <-p.ctx.Done():
		if len(waiting.response) > 0 {
			return <-waiting.response, nil
		}
		return nil, context.Cause(p.ctx)
	case <-ctx.Done():
		if waiting.acknowledged != nil {
			p.withdraw(number, waiting, listenGrace)
		} else {
			p.spawn(func() { p.withdraw(number, waiting, cancelGrace) })
		}
		return nil, context.Cause(ctx)
	}
}
