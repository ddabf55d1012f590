package pool

import (
	"context"
	"fmt"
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

// echoingServer announces changes after each listing. It is its own host too, which lists it after each change.
type echoingServer struct {
	host.NoEvents
	echoes  int
	isDated bool

	peer    atomic.Pointer[peer.Peer]
	changed chan struct{}
	lists   atomic.Int64
	version atomic.Int64
	seen    atomic.Value
}

func (s *echoingServer) Peer() *peer.Peer { return s.peer.Load() }
func (s *echoingServer) HasSession() bool { return true }

func (s *echoingServer) Close() error {
	s.Peer().Close(nil)
	return nil
}

func (s *echoingServer) announce() {
	s.Peer().Receive(context.Background(), protocol.NewRequest(nil, protocol.Lists[protocol.Tools].Changed, nil), nil)
}

func (s *echoingServer) change() {
	s.version.Add(1)
	s.announce()
}

func (s *echoingServer) Send(ctx context.Context, message *protocol.Message, _ *host.Call) error {
	result := protocol.Object(`{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}`)
	switch message.Method {
	case protocol.MethodCallTool:
		s.change()
	case protocol.Lists[protocol.Tools].Method:
		count := s.lists.Add(1)
		if !s.isDated {
			count = 0
		}
		result = fmt.Appendf(nil, `{"tools":[{"name":"v%d","description":"%d"}]}`, s.version.Load(), count)
		for range s.echoes {
			s.announce()
		}
	}
	if message.IsRequest() {
		s.Peer().Receive(ctx, message.Reply(result), nil)
	}
	return nil
}

func (s *echoingServer) Changed(...protocol.Kind) {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *echoingServer) host(t *testing.T) *Pool {
	s.changed = make(chan struct{}, 1)
	p := New(Options{
		Dial: func(_ string, options peer.Options) (Upstream, error) {
			s.peer.Store(peer.New(s, options))
			return s, nil
		},
		Isolation: bus.PerUser, Only: new(protocol.Legacy), MaxConns: 4,
		StartTimeout: time.Minute, IdleTimeout: 24 * time.Hour, Log: slog.New(slog.DiscardHandler),
	})
	go func() { _ = p.Run(t.Context(), s) }()
	go func() {
		for t.Context().Err() == nil {
			if manifest, err := p.Describe(t.Context(), nil); err == nil {
				s.seen.Store(string(manifest.Legacy["tools/list"]))
			}
			select {
			case <-s.changed:
			case <-t.Context().Done():
			}
		}
	}()
	return p
}

func TestEchoesDieOutAndNoChangeIsLost(t *testing.T) {
	for name, server := range map[string]func() *echoingServer{
		"no echo":     func() *echoingServer { return &echoingServer{} },
		"one echo":    func() *echoingServer { return &echoingServer{echoes: 1} },
		"many echoes": func() *echoingServer { return &echoingServer{echoes: 4} },
		"dated lists": func() *echoingServer { return &echoingServer{echoes: 1, isDated: true} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := server()
				s.host(t)
				for i, gap := range []time.Duration{time.Second, time.Millisecond, time.Second, time.Minute} {
					time.Sleep(gap)
					s.change()
					time.Sleep(time.Second)
					assert.Contains(t, s.seen.Load(), fmt.Sprintf(`"v%d"`, i+1))
				}
				time.Sleep(time.Hour)
				assert.Less(t, s.lists.Load(), int64(40))
			})
		})
	}
}

func TestServerThatChangesAllTheTimeIsListedSeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &echoingServer{}
		s.host(t)
		for range 10_000 {
			time.Sleep(time.Millisecond)
			s.change()
		}
		time.Sleep(5 * time.Second)
		assert.Contains(t, s.seen.Load(), `"v10000"`)
		assert.Less(t, s.lists.Load(), int64(50))
	})
}

func TestChangeByACallIsNeverAnEcho(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &echoingServer{echoes: 1}
		p := s.host(t)
		time.Sleep(time.Second)
		call := host.NewProbe(p.options.ownCaller(protocol.Legacy, leastCapable))
		call.Caller.User, call.Request = "ada", protocol.NewRequest([]byte("1"), protocol.MethodCallTool, protocol.Object("{}"))
		for i := range 10 {
			_, err := p.Call(t.Context(), call)
			require.NoError(t, err)
			manifest, err := p.Describe(t.Context(), call.Caller)
			require.NoError(t, err)
			assert.Contains(t, string(manifest.Legacy["tools/list"]), fmt.Sprintf(`"v%d"`, i+1))
		}
	})
}
