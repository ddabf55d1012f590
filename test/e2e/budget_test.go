package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

// It runs alone, because under the race detector its messages keep every core busy for seconds.
func TestLargeMessagesOfOneUserHoldUpNoOther(t *testing.T) {
	g := newGuarded(t, annAndBob(""))
	fx := serveFixture(t, g.Fabric, "fx")
	var ran atomic.Int64
	fx.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			defer ran.Add(1)
			return next(ctx, method, request)
		}
	})
	base := g.edge("--memory", "128MiB").URL
	bob := bearing(t, base+"/mcp", "b").As(testbed.Modern)
	echoes := func(t *testing.T, size int) {
		arguments := `{"text":"` + strings.Repeat("x", size) + `"}`
		assert.True(t, arguments == string(bob.Call("fx__mirror", arguments).Result().Get("structuredContent")), size)
	}
	head := "POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer a\r\nContent-Type: application/json\r\nContent-Length: 33554432\r\n\r\n"

	t.Run("bodies that never end", func(t *testing.T) {
		dialMany(t, base, 24, head+"{")
		ann := bearing(t, base+"/mcp", "a").As(testbed.Modern)
		assert.Len(t, ann.Call("fx__echo", `{"text":"`+strings.Repeat("x", 300_000)+`"}`).Text(), 300_000, "what is only declared costs nothing")
		dialMany(t, base, 6, head+strings.Repeat(" ", 10<<20))
		echoes(t, 300_000)
		echoes(t, protocol.MaxMessageSize-1000)
	})

	const results, size = 6, 10_000_000
	// Leave makes calls whose results are more than the user's share, and reads them all once the other user was served.
	leave := func(t *testing.T, call func(), read func() []byte) {
		before := ran.Load()
		for range results {
			call()
		}
		testbed.Eventually(t, "the calls have run", func() bool { return ran.Load() >= before+results })
		assert.Len(t, bob.Call("fx__big", fmt.Sprintf(`{"count":%d}`, size)).Text(), size)
		for range results {
			assert.Greater(t, len(read()), size, "the result has waited")
		}
	}
	request := protocol.NewRequest([]byte("1"), protocol.MethodCallTool, (&protocol.Client{Revision: testbed.Modern}).Introduce(
		protocol.Object(fmt.Sprintf(`{"name":"fx__big","arguments":{"count":%d}}`, size))))
	t.Run("unread replies", func(t *testing.T) {
		ann, replies := bearing(t, base+"/mcp", "a").As(testbed.Modern), make(chan *testbed.Reply, results)
		leave(t, func() {
			go func() { replies <- ann.Request("1", request.Method, string(request.Params)) }()
		}, func() []byte { return testbed.Receive(t, replies).Result() })
	})
	t.Run("an unread connection", func(t *testing.T) {
		conn, _, err := websocket.Dial(testbed.Context(t), base+"/ws", &websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer a"}}})
		require.NoError(t, err)
		defer func() { _ = conn.CloseNow() }()
		conn.SetReadLimit(-1)
		leave(t, func() { require.NoError(t, conn.Write(t.Context(), websocket.MessageText, request.Append(nil))) }, func() []byte {
			_, message, err := conn.Read(testbed.Context(t))
			require.NoError(t, err)
			return message
		})
	})
}

func TestWebSocketMessageOverTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	e, _ := testbed.Standalone(t)
	ctx := testbed.Context(t)
	conn, _, err := websocket.Dial(ctx, e.URL+"/ws", nil)
	require.NoError(t, err)
	defer func() { _ = conn.CloseNow() }()
	require.NoError(t, conn.Write(ctx, websocket.MessageText, make([]byte, protocol.MaxMessageSize+100)))
	_, refusal, err := conn.Read(ctx)
	require.NoError(t, err)
	assert.Contains(t, string(refusal), protocol.TooLarge)
	_, _, err = conn.Read(ctx)
	assert.Equal(t, websocket.StatusMessageTooBig, websocket.CloseStatus(err))
}
