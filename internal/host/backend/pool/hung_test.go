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
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/protocol"
)

// pinglessServer ignores pings, and calls of "slow".
type pinglessServer struct{ silentServer }

func (s *pinglessServer) Send(ctx context.Context, message *protocol.Message, _ *host.Call) error {
	if message.IsRequest() && message.Method != protocol.MethodPing && message.Text("name") != "slow" {
		s.peer.Receive(ctx, message.Reply(protocol.Object(`{"protocolVersion":"2025-11-25"}`)), nil)
	}
	return nil
}

func TestProcessThatAnswersLaterCallsIsNotHung(t *testing.T) {
	for later, wantStopped := range map[string]bool{"quick": false, "slow": true} {
		synctest.Test(t, func(t *testing.T) {
			var stopped atomic.Bool
			p := New(Options{
				Dial: func(_ string, options peer.Options) (Upstream, error) {
					server := &pinglessServer{silentServer{closing: func() { stopped.Store(true) }}}
					server.peer = peer.New(server, options)
					return server, nil
				},
				Isolation: bus.PerUser, Only: new(protocol.Legacy), MaxConns: 4,
				StartTimeout: time.Minute, IdleTimeout: time.Hour, Log: slog.New(slog.DiscardHandler),
			})
			go func() { _ = p.Run(t.Context(), host.NoEvents{}) }()
			call := func(tool string) error {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				c := host.NewProbe(p.options.ownCaller(protocol.Legacy, leastCapable))
				c.Caller.User, c.Request = "ada", protocol.NewRequest([]byte("1"), protocol.MethodCallTool, protocol.Object(nil).WithText("name", tool))
				_, err := p.Call(ctx, c)
				return err
			}
			require.NoError(t, call("quick"))
			require.Error(t, call("slow"))
			time.Sleep(time.Second)
			_ = call(later)
			time.Sleep(pingWait)
			assert.Equal(t, wantStopped, stopped.Load(), later)
		})
	}
}
