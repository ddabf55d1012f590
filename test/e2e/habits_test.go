//go:build unix

package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/edge/admin/api"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

// withHabit lets a habit answer in the handler's place, which it reports. The message is empty for a request with no body.
func withHabit(handler http.Handler, habit func(http.ResponseWriter, *http.Request, *protocol.Message) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		message, err := protocol.Parse(bytes.Clone(body))
		if err != nil {
			message = &protocol.Message{}
		}
		if !habit(w, r, message) {
			handler.ServeHTTP(w, r)
		}
	})
}

func writeRPCError(w http.ResponseWriter, status int, id []byte, failure string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":%s}`, id, failure)
}

func TestForgottenSessionInAnyWordsLeadsToANewHandshake(t *testing.T) {
	t.Parallel()
	status := func(code int) func(http.ResponseWriter, []byte) {
		return func(w http.ResponseWriter, _ []byte) { http.Error(w, "no", code) }
	}
	for name, c := range map[string]struct {
		refuse func(w http.ResponseWriter, id []byte)
		first  protocol.Reason
	}{
		"401": {status(http.StatusUnauthorized), protocol.StateLost},
		"403": {status(http.StatusForbidden), protocol.StateLost},
		"410": {status(http.StatusGone), protocol.StateLost},
		"500": {status(http.StatusInternalServerError), protocol.OutcomeUnknown},
		"200": {func(w http.ResponseWriter, id []byte) {
			writeRPCError(w, http.StatusOK, id, `{"code":-32000,"message":"Unbekannte Sitzung"}`)
		}, protocol.OutcomeUnknown},
		"200 that names the request": {func(w http.ResponseWriter, id []byte) {
			writeRPCError(w, http.StatusOK, id, fmt.Sprintf(`{"code":-32000,"message":"No session for request %s"}`, id))
		}, protocol.OutcomeUnknown},
		"401 that names the request": {func(w http.ResponseWriter, id []byte) {
			writeRPCError(w, http.StatusUnauthorized, id, fmt.Sprintf(`{"code":-32000,"message":"No session, trace %x"}`, sha256.Sum256(id)))
		}, protocol.StateLost},
		"event": {func(w http.ResponseWriter, _ []byte) {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, `data: {"jsonrpc":"2.0","id":null,"error":{"code":-32602,"message":"Invalid session"}}`+"\n\n")
		}, protocol.OutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var forgotten, seen sync.Map
			var refusesCalls atomic.Bool
			remote := serveHTTP(t, withHabit(httpHandler(newHosted(t), nil), func(w http.ResponseWriter, r *http.Request, m *protocol.Message) bool {
				session := r.Header.Get(protocol.HeaderSession)
				seen.Store(session, true)
				_, isForgotten := forgotten.Load(session)
				if session != "" && m.IsRequest() && (isForgotten || refusesCalls.Load() && m.Method == protocol.MethodCallTool) {
					c.refuse(w, m.ID)
					return true
				}
				return false
			}))
			e, _ := hostAll(t, args{"a": args{"url": remote.URL}})
			client := clientOf(t, e, "a", testbed.Legacy, nil)
			session := client.Text("header", args{"text": protocol.HeaderSession})

			refusesCalls.Store(true)
			result, err := client.CallTool(t.Context(), &mcp.CallToolParams{Name: "count"})
			require.True(t, err != nil || result.IsError)
			refusesCalls.Store(false)
			assert.Equal(t, session, client.Text("header", args{"text": protocol.HeaderSession}), "a call's own failure ends no session")

			seen.Range(func(session, _ any) bool {
				forgotten.Store(session, true)
				return true
			})
			assert.Equal(t, c.first, testbed.ReasonOf(client.Call("count", nil)))
			if c.first != protocol.StateLost {
				assert.Equal(t, protocol.StateLost, testbed.ReasonOf(client.Call("count", nil)))
			}
			assert.Equal(t, "1", client.Text("count", nil))
			assert.Contains(t, clientOf(t, e, "a", testbed.Modern, nil).ToolNames(), "count")
			assert.NotContains(t, e.Output(), "worker login")
		})
	}
}

func TestWriteThatEndsItsSessionRunsOnce(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden} {
		var ended sync.Map
		var writes atomic.Int64
		remote := serveHTTP(t, withHabit(httpHandler(newHosted(t), nil), func(w http.ResponseWriter, r *http.Request, m *protocol.Message) bool {
			session := r.Header.Get(protocol.HeaderSession)
			if _, hasEnded := ended.Load(session); hasEnded {
				http.Error(w, "who are you?", status)
				return true
			}
			if m.Method == protocol.MethodCallTool {
				writes.Add(1)
				ended.Store(session, true)
				http.Error(w, "the second step has failed", status)
			}
			return m.Method == protocol.MethodCallTool
		}))
		e, _ := hostAll(t, args{"a": args{"url": remote.URL, "isolation": "shared"}})
		assert.Equal(t, protocol.OutcomeUnknown, testbed.ReasonOf(clientOf(t, e, "a", testbed.Legacy, nil).Call("count", nil)), status)
		assert.EqualValues(t, 1, writes.Load(), status)
	}
}

func TestFailingListLeavesTheTools(t *testing.T) {
	t.Parallel()
	entries := args{}
	for _, status := range []int{http.StatusNotImplemented, http.StatusInternalServerError, http.StatusForbidden, http.StatusNotFound} {
		entries[fmt.Sprint("s", status)] = args{"url": serveHTTP(t, withHabit(httpHandler(newHosted(t), nil),
			func(w http.ResponseWriter, _ *http.Request, m *protocol.Message) bool {
				if m.Method == "resources/list" {
					w.WriteHeader(status)
				}
				return m.Method == "resources/list"
			})).URL}
	}
	e, _ := hostAll(t, entries)
	for service := range entries {
		assert.Contains(t, awaitService(t, e, service, inState(api.Degraded, "resources/list fails")).Why, service[1:])
		for _, revision := range []string{testbed.Legacy, testbed.Modern} {
			assert.Equal(t, "x", clientOf(t, e, service, revision, nil).Text("echo", args{"text": "x"}))
		}
	}
}

func TestServerThatAnnouncesAChangeWheneverItIsListed(t *testing.T) {
	t.Parallel()
	var lists atomic.Int64
	remote := serveHTTP(t, withHabit(httpHandler(newHosted(t), nil), func(w http.ResponseWriter, _ *http.Request, m *protocol.Message) bool {
		if m.Method == "tools/list" {
			lists.Add(1)
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, `data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}`+"\n\n")
		}
		return false
	}))
	e, _ := hostAll(t, args{"a": args{"url": remote.URL, "protocol": "legacy", "isolation": "shared"}})
	client := clientOf(t, e, "a", testbed.Legacy, &mcp.ClientOptions{
		ToolListChangedHandler: func(ctx context.Context, r *mcp.ToolListChangedRequest) {
			go func() { _, _ = r.Session.ListTools(ctx, nil) }()
		},
	})
	client.AwaitTool("grow")
	client.Text("grow", args{"text": "grown"})
	client.AwaitTool("grown")
	assert.Less(t, lists.Load(), int64(30))
}

func TestCookiesGoBackAndNeverCrossUsers(t *testing.T) {
	t.Parallel()
	balancer := func(options *mcp.StreamableHTTPOptions) string {
		replicas := []http.Handler{httpHandler(newHosted(t), options), httpHandler(newHosted(t), options)}
		var turn atomic.Int64
		return serveHTTP(t, withHabit(nil, func(w http.ResponseWriter, r *http.Request, m *protocol.Message) bool {
			index := int(turn.Add(1) % 2)
			if cookie, err := r.Cookie("replica"); err == nil {
				index = len(cookie.Value) - 1
			} else {
				http.SetCookie(w, &http.Cookie{Name: "replica", Value: strings.Repeat("x", index+1), Path: "/"})
			}
			if m.Text("name") == "echo" {
				http.SetCookie(w, &http.Cookie{Name: "login", Value: m.Object("arguments").Text("text")})
			}
			replicas[index].ServeHTTP(w, r)
			return true
		})).URL
	}
	entries := args{
		"sessions":  args{"url": balancer(nil), "headers": args{"Cookie": "given=yes"}},
		"shared":    args{"url": balancer(nil), "isolation": "shared"},
		"stateless": args{"url": balancer(&mcp.StreamableHTTPOptions{Stateless: true})},
	}
	e, _ := hostAll(t, entries, "--config", testbed.File(t, "weft.yaml", threeKeys))
	for service := range entries {
		url := e.URL + "/services/" + service + "/mcp"
		ada, bob := connectUser(t, url, "ada", testbed.Legacy, nil), connectUser(t, url, "bob", testbed.Legacy, nil)
		bob.Text("count", nil)
		ada.Text("echo", args{"text": "ada"})
		adas, bobs := ada.Text("header", args{"text": "Cookie"}), bob.Text("header", args{"text": "Cookie"})
		assert.Contains(t, adas, "login=ada", service)
		assert.Equal(t, service == "sessions", strings.Contains(adas, "given=yes"), service)
		assert.Contains(t, bobs, "replica=x", service)
		assert.NotContains(t, bobs, "login", service)
	}
}

// Web frameworks hand each new client a cookie, and keep under it whatever its later requests store.
func TestUsersOfAServerWithNoSessionsShareNoCookie(t *testing.T) {
	t.Parallel()
	var visitors atomic.Int64
	stateless := httpHandler(newHosted(t), &mcp.StreamableHTTPOptions{Stateless: true})
	remote := serveHTTP(t, withHabit(stateless, func(w http.ResponseWriter, r *http.Request, _ *protocol.Message) bool {
		if len(r.Cookies()) == 0 {
			http.SetCookie(w, &http.Cookie{Name: "visitor", Value: fmt.Sprint(visitors.Add(1))})
		}
		return false
	}))
	e, _ := hostAll(t, args{"a": args{"url": remote.URL}}, "--config", testbed.File(t, "weft.yaml", threeKeys))
	for _, revision := range []string{testbed.Legacy, testbed.Modern} {
		cookieOf := func(user string) string {
			client := connectUser(t, e.URL+"/services/a/mcp", user, revision, nil)
			client.Text("echo", args{"text": user})
			return client.Text("header", args{"text": "Cookie"})
		}
		adas := cookieOf("ada")
		assert.Contains(t, adas, "visitor=")
		assert.NotEqual(t, adas, cookieOf("bob"), revision)
		assert.Equal(t, adas, cookieOf("ada"), revision)
	}
}

func TestServerThatRefusesNewerRevisions(t *testing.T) {
	t.Parallel()
	entries := args{}
	for name, refuse := range map[string]func(w http.ResponseWriter, id []byte){
		"data": func(w http.ResponseWriter, id []byte) {
			writeRPCError(w, http.StatusOK, id, `{"code":-32602,"message":"Unsupported","data":{"supported":["2024-11-05","2025-03-26"],"requested":"2025-11-25"}}`)
		},
		"message": func(w http.ResponseWriter, _ []byte) {
			writeRPCError(w, http.StatusBadRequest, []byte("null"), `{"code":-32000,"message":"Bad Request: use 2025-03-26"}`)
		},
	} {
		entries[name] = args{"url": serveHTTP(t, withHabit(httpHandler(newHosted(t), nil), func(w http.ResponseWriter, _ *http.Request, m *protocol.Message) bool {
			isRefused := m.Method == protocol.MethodDiscover || m.Method == protocol.MethodInitialize && m.Text("protocolVersion") != "2025-03-26"
			if isRefused {
				refuse(w, m.ID)
			}
			return isRefused
		})).URL}
	}
	e, _ := hostAll(t, entries)
	for service := range entries {
		for _, revision := range []string{testbed.Legacy, testbed.Modern} {
			assert.Equal(t, "2025-03-26", clientOf(t, e, service, revision, nil).Text("header", args{"text": protocol.HeaderRevision}))
		}
	}
}

func TestUnreadableAnswerFailsItsCallAtOnce(t *testing.T) {
	t.Parallel()
	remote := func(contentType, format string) args {
		return args{"url": serveHTTP(t, withHabit(httpHandler(newHosted(t), nil), func(w http.ResponseWriter, _ *http.Request, m *protocol.Message) bool {
			bare, isBare := strings.CutPrefix(m.Object("arguments").Text("text"), "@")
			if isBare {
				w.Header().Set("Content-Type", contentType)
				_, _ = fmt.Fprintf(w, format, fmt.Sprintf(`{"result":{"value":%s},"id":%s,"jsonrpc":"2.0"}`, strings.TrimSuffix(bare, "@"), m.ID))
			}
			return isBare
		})).URL}
	}
	entries := args{"stdio": quirky(t, nil, "-unquotes"), "json": remote("application/json", "%s"), "stream": remote("text/event-stream", "data: %s\n\n")}
	e, _ := hostAll(t, entries)
	for service := range entries {
		client := clientOf(t, e, service, testbed.Legacy, nil)
		for bare, cause := range map[string]string{"NaN": "invalid JSON", strings.Repeat("[", 600) + strings.Repeat("]", 600): "512 levels"} {
			result := client.Call("echo", args{"text": "@" + bare + "@"})
			assert.Equal(t, protocol.OutcomeUnknown, testbed.ReasonOf(result), service)
			assert.Contains(t, testbed.TextOf(result), cause, service)
		}
		assert.Equal(t, "x", client.Text("echo", args{"text": "x"}))
	}
}

// acknowledging answers each request to an HTTP+SSE server with a result that says nothing, before the real one is on the stream.
func acknowledging(handler http.Handler) http.Handler {
	return withHabit(handler, func(w http.ResponseWriter, r *http.Request, m *protocol.Message) bool {
		if r.URL.RawQuery == "" || !m.IsRequest() {
			return false
		}
		ack := m.Reply(protocol.Object(`{"ack":true}`)).Append(nil)
		w.Header().Set("Content-Length", fmt.Sprint(len(ack)))
		w.Header().Set("Connection", "close")
		_, _ = w.Write(ack)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done() // The client has read it.
		r.Body = io.NopCloser(bytes.NewReader(m.Append(nil)))
		handler.ServeHTTP(httptest.NewRecorder(), r)
		return true
	})
}

// Each of these servers works with one of the official clients, or would leave it waiting.
func TestRemoteServersThatBendTheTransport(t *testing.T) {
	t.Parallel()
	bent := func(habit func(http.ResponseWriter, *http.Request, *protocol.Message) bool) args {
		return args{"url": serveHTTP(t, withHabit(http.NotFoundHandler(), habit)).URL}
	}
	// plain is a whole server with one tool, whose habit may answer a call in its place.
	plain := func(hello string, habit func(http.ResponseWriter, *http.Request, *protocol.Message) bool) args {
		return bent(func(w http.ResponseWriter, r *http.Request, m *protocol.Message) bool {
			results := map[string]string{
				protocol.MethodInitialize: hello, "tools/list": `{"tools":[{"name":"echo","inputSchema":{"type":"object"}}]}`,
				protocol.MethodCallTool: string(protocol.ToolText("x")),
			}
			switch {
			case r.Method != http.MethodPost || m.IsRequest() && results[m.Method] == "":
				return false
			case !m.IsRequest():
				w.WriteHeader(http.StatusNoContent)
			case habit == nil || !habit(w, r, m):
				_, _ = m.Reply(protocol.Object(results[m.Method])).WriteTo(w)
			}
			return true
		})
	}
	const hello = `{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}`
	newSSE := func() http.Handler {
		server := newHosted(t)
		return mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return server.Server.Server }, nil)
	}
	sse := func(onPost http.HandlerFunc) args {
		return args{"url": serveHTTP(t, withHabit(newSSE(), func(w http.ResponseWriter, r *http.Request, _ *protocol.Message) bool {
			isToStream := r.Method == http.MethodPost && r.URL.RawQuery == ""
			if isToStream {
				onPost(w, r)
			}
			return isToStream
		})).URL}
	}
	var lastSession atomic.Int64
	entries := args{
		"undeclared": plain(strings.Replace(hello, `"tools":{}`, "", 1), nil),
		"old-revision": plain(strings.Replace(hello, "2025-06-18", "2024-10-07", 1), func(_ http.ResponseWriter, r *http.Request, m *protocol.Message) bool {
			return m.Method != protocol.MethodInitialize && r.Header.Get(protocol.HeaderRevision) != "2024-10-07"
		}),
		"new-session-ids": plain(hello, func(w http.ResponseWriter, r *http.Request, m *protocol.Message) bool {
			w.Header().Set(protocol.HeaderSession, fmt.Sprint(m.Method, lastSession.Add(1)))
			return m.Method == protocol.MethodCallTool && strings.HasPrefix(r.Header.Get(protocol.HeaderSession), protocol.MethodInitialize)
		}),
		"accepted-stream": plain(hello, func(w http.ResponseWriter, _ *http.Request, _ *protocol.Message) bool {
			w.Header().Set("Content-Type", "text/event-stream")
			w.WriteHeader(http.StatusAccepted)
			_, _ = io.WriteString(w, "data: ")
			return false
		}),
		"sse-501": sse(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotImplemented) }),
		"sse-any-method": sse(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, "event: endpoint\ndata: /messages\n\n")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}),
	}
	entries["sse-acknowledges"] = args{"url": serveHTTP(t, acknowledging(newSSE())).URL}
	working := slices.Collect(maps.Keys(entries))
	entries["new-session-ids"].(args)["isolation"] = "shared"
	entries["accepts-only"] = plain(hello, func(w http.ResponseWriter, _ *http.Request, m *protocol.Message) bool {
		if m.Method == protocol.MethodCallTool {
			w.WriteHeader(http.StatusAccepted)
		}
		return m.Method == protocol.MethodCallTool
	})
	e, _ := hostAll(t, entries)
	for _, service := range working {
		client := clientOf(t, e, service, testbed.Legacy, nil)
		assert.Contains(t, client.ToolNames(), "echo", service)
		assert.Equal(t, "x", client.Text("echo", args{"text": "x"}), service)
	}
	_, err := clientOf(t, e, "accepts-only", testbed.Legacy, nil).CallTool(testbed.Context(t), &mcp.CallToolParams{Name: "echo"})
	assert.ErrorContains(t, err, "no JSON-RPC response")
}
