package pool

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/host"
	"github.com/weft-mcp/weft/host/peer"
	"github.com/weft-mcp/weft/protocol"
)

// silentServer is a link to a legacy server that never announces a change of its one tool.
type silentServer struct {
	peer *peer.Peer
	tool *atomic.Value
}

func (s *silentServer) Peer() *peer.Peer { return s.peer }
func (s *silentServer) HasSession() bool { return false }

func (s *silentServer) Close() error {
	s.peer.Close(nil)
	return nil
}

func (s *silentServer) Send(ctx context.Context, message *protocol.Message, _ *host.Call) error {
	result := protocol.Object(`{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}`)
	if message.Method != protocol.MethodInitialize {
		result = protocol.Marshal(map[string]any{"tools": []any{map[string]any{"name": s.tool.Load()}}})
	}
	if message.IsRequest() {
		s.peer.Receive(ctx, message.Reply(result), nil)
	}
	return nil
}

type countedEvents struct {
	unheard
	changes atomic.Int64
}

func (e *countedEvents) Changed(...protocol.Kind) { e.changes.Add(1) }

func TestRemoteServerIsListedAgainUnasked(t *testing.T) {
	for _, isolation := range []bus.Isolation{bus.Shared, bus.PerSession} {
		synctest.Test(t, func(t *testing.T) {
			var tool atomic.Value
			tool.Store("before")
			p := New(Options{
				Dial: func(_ string, options peer.Options) (Link, error) {
					link := &silentServer{tool: &tool}
					link.peer = peer.New(link, options)
					return link, nil
				},
				Isolation: isolation, Remote: true, Only: new(protocol.Legacy), MaxLinks: 4,
				StartTimeout: time.Minute, IdleTimeout: time.Hour, Log: slog.New(slog.DiscardHandler),
			})
			var events countedEvents
			go func() { _ = p.Watch(t.Context(), &events) }()
			tools := func() string {
				manifest, err := p.Describe(t.Context(), nil)
				require.NoError(t, err)
				return string(manifest.Legacy["tools/list"])
			}
			assert.Contains(t, tools(), "before")

			tool.Store("after")
			time.Sleep(remoteListLifetime + time.Second)
			assert.EqualValues(t, 1, events.changes.Load())
			assert.Contains(t, tools(), "after")
		})
	}
}
