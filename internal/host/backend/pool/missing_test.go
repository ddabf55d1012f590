package pool

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/protocol"
)

// promptServer has tools that work, and a list of prompts that does whatever listPrompts does.
type promptServer struct {
	silentServer
	listPrompts func(context.Context) error
}

func (s *promptServer) Send(ctx context.Context, message *protocol.Message, _ *host.Call) error {
	if message.Method == protocol.Lists[protocol.Prompts].Method {
		if err := s.listPrompts(ctx); err != nil {
			return err
		}
	}
	const anyResult = `{"protocolVersion":"2025-11-25","capabilities":{"tools":{},"prompts":{}},"tools":[{"name":"t"}],"prompts":[{"name":"p"}]}`
	if message.IsRequest() {
		s.peer.Receive(ctx, message.Reply(protocol.Object(anyResult)), nil)
	}
	return nil
}

type noticedEvents struct{ countedEvents }

func (e *noticedEvents) Notify(bus.Audience, *protocol.Message) { e.changes.Add(1) }

func hostPrompts(t *testing.T, isolation bus.Isolation, listPrompts func(context.Context) error) (*Pool, *noticedEvents) {
	p := New(Options{
		Dial: func(_ string, options peer.Options) (Upstream, error) {
			server := &promptServer{silentServer{closing: func() {}}, listPrompts}
			server.peer = peer.New(server, options)
			return server, nil
		},
		Isolation: isolation, OwnFiles: true, Only: new(protocol.Legacy), MaxConns: 4,
		StartTimeout: 2 * time.Minute, IdleTimeout: time.Hour, Log: slog.New(slog.DiscardHandler),
	})
	var events noticedEvents
	go func() { _ = p.Run(t.Context(), &events) }()
	return p, &events
}

func TestListThatFailsAtFirstIsOfferedOnceItWorks(t *testing.T) {
	for _, isolation := range []bus.Isolation{bus.Shared, bus.PerUser} {
		synctest.Test(t, func(t *testing.T) {
			var works atomic.Bool
			p, events := hostPrompts(t, isolation, func(context.Context) error {
				if works.Load() {
					return nil
				}
				return errors.New("the database is starting")
			})
			prompts := func() string {
				manifest, err := p.Describe(t.Context(), nil)
				require.NoError(t, err)
				return string(manifest.Legacy["prompts/list"].Get("prompts"))
			}
			assert.Equal(t, "[]", prompts(), "edges ask for a user's own only if the server has such a list")
			time.Sleep(time.Minute)
			assert.Contains(t, p.Report().Degraded, "the database is starting")
			assert.Zero(t, events.changes.Load())

			works.Store(true)
			time.Sleep(2 * time.Minute)
			assert.NotZero(t, events.changes.Load())
			assert.Contains(t, prompts(), `"p"`)
			assert.Empty(t, p.Report().Degraded)
		})
	}
}

func TestSlowListDoesNotKeepTheToolsFromAnEdge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const edgeWaits, listTakes = 10 * time.Second, 30 * time.Second
		p, events := hostPrompts(t, bus.PerUser, func(ctx context.Context) error {
			select {
			case <-time.After(listTakes):
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		})
		ada := p.options.ownCaller(protocol.Legacy, mostCapable)
		ada.User = "ada"
		describe := func() bus.Offer {
			ctx, cancel := context.WithTimeout(t.Context(), edgeWaits)
			defer cancel()
			manifest, err := p.Describe(ctx, ada)
			require.NoError(t, err)
			return manifest.Legacy
		}
		assert.Contains(t, string(describe()["tools/list"]), `"t"`)
		time.Sleep(2 * listTakes)
		assert.NotZero(t, events.changes.Load())
		assert.Contains(t, string(describe()["prompts/list"].Get("prompts")), `"p"`)
	})
}
