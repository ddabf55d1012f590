// Package pool is the backend for an MCP server that Weft did not write. It keeps the
// connections to that server, be they processes or HTTP sessions, and decides who shares one.
//
// These parts do the work, each with the help of smaller ones:
//
//	connector      hands each caller a connection, and runs the connections
//	  sharing      which callers get the same connection
//	  table        which connections exist, and which to stop
//	  backoffs     how long to wait after a failure
//	  eras         in which eras the server can be addressed
//	  handshake    opens one connection
//	  changePacer  when a connection's list_changed takes effect
//	lister         answers Describe
//	  prober       finds out once how callers can share the server
//	  listCache    keeps lists, and announces their changes
//	outages        finds out whether a remote server is down
package pool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/protocol"
)

// Upstream is one process of a server, or one session with it. When it breaks, it closes its peer.
type Upstream interface {
	Peer() *peer.Peer
	// HasSession reports whether the server can keep state for this upstream alone.
	HasSession() bool
	// Close ends the upstream and waits for that. If it had ended by itself, Close says why, for the operator.
	Close() error
}

// Auto is the isolation that is bus.PerSession for a server that hands out sessions, and else bus.Shared.
const Auto bus.Isolation = "auto"

// Options configure a Pool. Nothing has a default.
type Options struct {
	// Dial makes an upstream for a user, with no handshake yet.
	Dial      func(user string, options peer.Options) (Upstream, error)
	Isolation bus.Isolation
	// PerCaller says that Dial depends on the user, so that no user's lists stand for another's.
	PerCaller bool
	// OwnFiles says that Dial gives each user's process files of its own, although all have the same lists.
	OwnFiles bool
	// Remote says that connections are cheap, and that the server runs whether or not there is one.
	Remote bool
	// Only, if set, is the one era in which to address the server.
	Only *protocol.Era
	// Roots returns the result of every roots/list for a user. If it is nil, ClientRoots says whether clients may be asked.
	Roots       func(user string) protocol.Object
	ClientRoots bool

	StartTimeout time.Duration
	// CallTimeout is how long a call may be silent. The pool does not enforce it, but waits as long before it takes a process for hung.
	CallTimeout time.Duration
	IdleTimeout time.Duration
	// KeepsConnected says that a connection is not idle while a client that has called it is connected to an edge.
	KeepsConnected bool
	MaxConns       int
	// Log gets failures that may quote the server, so it must blank the server's secrets.
	Log *slog.Logger
}

// Bounds of what a pool remembers.
const (
	maxAudiences = 16_384
	maxClasses   = 64
)

// Pool implements host.Backend. It fails with host.ErrWrongEra for callers of an era that the server lacks.
type Pool struct {
	options Options
	cache   *listCache
	conns   *connector
	lists   *lister
	outages *outages
	// running is closed once Run has given the parts their context and events.
	running chan struct{}
}

// New returns a pool that connects once Run runs.
func New(options Options) *Pool {
	p := &Pool{options: options, cache: newListCache(options.Remote), running: make(chan struct{})}
	p.outages = &outages{pool: p}
	p.conns = newConnector(&p.options, p.cache, p.outages)
	p.lists = newLister(&p.options, p.conns, p.cache, p.outages)
	return p
}

// Run implements host.Backend.
func (p *Pool) Run(ctx context.Context, events host.Events) error {
	p.conns.ctx, p.conns.events, p.cache.events = ctx, events, events
	close(p.running)
	defer p.conns.close()
	var group sync.WaitGroup
	defer group.Wait()
	if p.options.Remote {
		group.Go(func() { p.outages.watch(ctx, events) })
	}
	if p.options.PerCaller {
		// Users' lists may differ from those of the instance before, though the common ones do not.
		events.Changed(announcedKinds...)
	} else if p.options.Remote {
		// A remote server can change, or be deployed anew, with no way to say so.
		// Edges ask again for each user's own lists, but not for the common ones.
		group.Go(func() { every(ctx, remoteListLifetime, func() { p.lists.refresh(ctx) }) })
	}
	every(ctx, min(max(p.options.IdleTimeout/4, time.Millisecond), 10*time.Second), p.conns.sweep)
	return nil
}

func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-ctx.Done():
			return
		}
	}
}

// awaitRun holds back a call that has overtaken Run.
func (p *Pool) awaitRun(ctx context.Context) error {
	if isClosed(p.running) {
		return nil
	}
	select {
	case <-p.running:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// Describe implements host.Backend.
func (p *Pool) Describe(ctx context.Context, caller *bus.Caller) (*bus.Manifest, error) {
	if err := p.awaitRun(ctx); err != nil {
		return nil, err
	}
	if caller == nil {
		if err := p.outages.check(ctx); err != nil {
			return nil, err
		}
		return p.lists.forEveryone(ctx)
	}
	manifest, err := p.lists.forCaller(ctx, caller)
	return manifest, p.clientError(err, listing)
}

// Call implements host.Backend.
func (p *Pool) Call(ctx context.Context, call *host.Call) (*protocol.Message, error) {
	if err := p.awaitRun(ctx); err != nil {
		return nil, err
	}
	why := calling
	switch {
	case !call.Request.IsRequest():
		why = notifying
	case call.Request.Method == bus.MethodRestart:
		p.conns.restart(ctx)
		return call.Request.Reply(nil), nil
	case call.Request.Method == bus.MethodConnected:
		return call.Request.Reply(nil), p.conns.onConnected(call.Request.Params)
	case call.Request.Method == bus.MethodWatch:
		why = watching
	}
	c, err := p.conns.acquire(ctx, call.Caller, why)
	if c == nil {
		return nil, p.clientError(err, why)
	}
	defer p.conns.release(c, why)
	if why == calling {
		c.legacy.prepare(ctx, c, call)
	}
	return c.peer.Call(ctx, call)
}

// startError is the failure to open a connection. Its text is for the operator alone.
type startError struct{ error }

func (e startError) Unwrap() error { return e.error }

// clientError words a startError for a client, and returns any other error as it is.
func (p *Pool) clientError(err error, why purpose) error {
	failure, ok := errors.AsType[startError](err)
	if !ok {
		return err
	}
	// Edges try again after ErrNotStarted, until the instance reports a problem. A PerCaller
	// server has none to report unless it is down, so it would hold up the lists of all other services.
	holdsUpLists := why == listing && p.options.PerCaller && !errors.Is(failure, peer.ErrServerDown)
	if p.conns.mode().isShared() || errors.Is(failure.error, host.ErrNotStarted) && !holdsUpLists {
		return fmt.Errorf("%w: %w", host.ErrNotStarted, err) // Another instance may do, or this one in a moment.
	}
	if coded := protocol.AsError(failure.error); coded.Reason == protocol.Unavailable {
		return coded
	}
	return protocol.Failuref(protocol.Unavailable,
		"the server cannot start, and the worker's log says why; the call did not run, so try again later")
}
