package stdio

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/host"
	"github.com/weft-mcp/weft/host/peer"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

const startTimeout = 30 * time.Second

// Backend implements host.Backend. All callers of an era share one process, since
// a process serves only the era in which it was first addressed.
type Backend struct {
	command  []string
	log      *slog.Logger
	events   host.Events
	watching chan struct{} // closed once events is set

	mu        sync.Mutex
	processes [protocol.EraCount]*process
	closed    bool
}

// New returns the backend for a command and its arguments.
func New(command []string, log *slog.Logger) *Backend {
	return &Backend{command: command, log: log, watching: make(chan struct{})}
}

// Watch implements host.Backend.
func (b *Backend) Watch(ctx context.Context, events host.Events) error {
	b.events = events
	close(b.watching)
	<-ctx.Done()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	for _, p := range b.processes {
		if p != nil {
			p.close()
		}
	}
	return nil
}

// Describe implements host.Backend.
func (b *Backend) Describe(ctx context.Context, _ *bus.Caller) (*bus.Manifest, error) {
	p, err := b.process(ctx, protocol.Legacy)
	if err != nil {
		return nil, err
	}
	offer, err := p.peer.Describe(ctx, nil)
	return &bus.Manifest{Legacy: offer}, err
}

// Call implements host.Backend.
func (b *Backend) Call(ctx context.Context, call *host.Call) (*protocol.Message, error) {
	p, err := b.process(ctx, call.Caller.Era())
	if err != nil {
		return nil, errors.Join(host.ErrNotStarted, err)
	}
	return p.peer.Call(ctx, call)
}

// process returns the era's process, and starts it if it is not running.
func (b *Backend) process(ctx context.Context, era protocol.Era) (*process, error) {
	<-b.watching
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, host.ErrNotStarted
	}
	if p := b.processes[era]; p != nil {
		select {
		case <-p.exited:
		default:
			return p, nil
		}
	}
	client := protocol.Client{
		Revision: era.Newest(), Info: version.Implementation, Capabilities: protocol.Object(`{"elicitation":{},"sampling":{},"roots":{}}`),
	}
	p, err := start(b.command, peer.Options{Client: client, Notice: b.notice}, b.log)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := p.peer.Open(ctx, nil); err != nil {
		p.close()
		return nil, err
	}
	if era == protocol.Legacy && p.peer.Hello().Object("capabilities").Get("logging") != nil {
		_, _ = p.peer.Request(ctx, nil, protocol.MethodSetLevel, protocol.Object(`{"level":"debug"}`)) // Each caller's own level filters.
	}
	p.peer.ListenForChanges(func() { b.events.Changed() })
	b.processes[era] = p
	return p, nil
}

func (b *Backend) notice(notification *protocol.Message) {
	if kind, ok := protocol.KindChangedBy(notification.Method); ok {
		b.events.Changed(kind)
	}
}
