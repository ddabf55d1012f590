//go:build unix

package e2e

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/edge/admin/api"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

// awaitService returns the service as an edge with no authentication shows it, once it matches.
func awaitService(t *testing.T, e *testbed.Edge, name string, matches func(api.Service) bool) (service api.Service) {
	t.Helper()
	testbed.Eventually(t, "the status of "+name, func() bool {
		var status api.Status
		adminGet(t, e.URL+"/admin/status", &status)
		service = serviceIn(status, name)
		return matches(service)
	})
	return service
}

func inState(state api.State, why string) func(api.Service) bool {
	return func(s api.Service) bool { return s.State == state && strings.Contains(s.Why, why) }
}

// replica is a remote server that stops, or that a proxy answers for.
type replica struct {
	*httptest.Server
	isBadGateway atomic.Bool
}

func newReplica(t *testing.T, name string, options *mcp.StreamableHTTPOptions) *replica {
	server := newRecorded(t, name)
	server.AddHostedTools()
	handler, r := httpHandler(server, options), &replica{}
	r.Server = serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if r.isBadGateway.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		handler.ServeHTTP(w, request)
	}))
	return r
}

func (r *replica) stop() {
	_ = r.Listener.Close()
	r.CloseClientConnections()
}

func TestCallersLeaveAWorkerWhoseServerIsDown(t *testing.T) {
	t.Parallel()
	perUser := []string{"--header", "X-User: ${user.id}"}
	for name, c := range map[string]struct {
		options *mcp.StreamableHTTPOptions
		flags   []string
		stop    func(*replica)
	}{
		"sessions for each user":  {nil, perUser, (*replica).stop},
		"stateless for each user": {&mcp.StreamableHTTPOptions{Stateless: true}, perUser, (*replica).stop},
		"sessions":                {nil, nil, (*replica).stop},
		"behind a proxy":          {nil, perUser, func(r *replica) { r.isBadGateway.Store(true) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			replicas := map[string]*replica{"a": newReplica(t, "a", c.options), "b": newReplica(t, "b", c.options)}
			e, f := testbed.Standalone(t)
			for _, r := range replicas {
				f.Worker(append([]string{"--name", "app", "--url", r.URL}, c.flags...)...)
			}
			awaitService(t, e, "app", func(s api.Service) bool { return s.State == api.Up && s.Workers == 2 })
			url := e.URL + "/services/app/mcp"
			client := testbed.Connect(t, url, testbed.Legacy, nil)
			stopped := client.Text("name", nil)
			c.stop(replicas[stopped])

			lost := 0
			testbed.Eventually(t, "the other replica serves", func() bool {
				result := client.Call("name", nil)
				if testbed.ReasonOf(result) == protocol.StateLost {
					lost++
				}
				return !result.IsError
			})
			assert.Equal(t, 1, lost)
			assert.NotEqual(t, stopped, client.Text("name", nil))
			assert.NotEqual(t, stopped, testbed.Connect(t, url, testbed.Modern, nil).Text("name", nil))
			awaitService(t, e, "app", inState(api.Degraded, "an instance is down"))
		})
	}
}

func TestOnlyReplicaKeepsItsSessionsThroughAnOutage(t *testing.T) {
	t.Parallel()
	r := newReplica(t, "only", nil)
	e, _ := hostAll(t, args{"app": args{"url": r.URL, "headers": args{"X-User": "${user.id}"}}})
	client := clientOf(t, e, "app", testbed.Legacy, nil)
	assert.Equal(t, "1", client.Text("count", nil))

	r.stop()
	awaitService(t, e, "app", inState(api.Down, "cannot reach the server"))
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", r.Listener.Addr().String())
	require.NoError(t, err)
	again := &httptest.Server{Listener: listener, Config: &http.Server{Handler: r.Config.Handler, ReadHeaderTimeout: r.Config.ReadHeaderTimeout}}
	again.Start()
	t.Cleanup(func() { _ = again.Config.Close() })
	assert.Equal(t, "2", client.Text("count", nil))
	awaitService(t, e, "app", inState(api.Up, ""))
}

func TestOneUsersServerBehindAProxyIsNoOutage(t *testing.T) {
	t.Parallel()
	handler := httpHandler(newHosted(t), nil)
	proxy := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/ada" {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	e, _ := hostAll(t, args{"app": args{"url": proxy.URL + "/${user.id}"}}, "--config", testbed.File(t, "weft.yaml", threeKeys))
	url := e.URL + "/services/app/mcp"
	assert.True(t, connectUser(t, url, "bob", testbed.Legacy, nil).Call("count", nil).IsError)
	assert.Equal(t, "1", connectUser(t, url, "ada", testbed.Legacy, nil).Text("count", nil))
	assert.NotContains(t, e.Output(), "cannot serve")
}

func TestStatusShowsAServerThatStartsForNoUser(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e, _ := hostAll(t, args{"app": quirky(t, args{"env": args{"API_KEY": "a-secret-of-some-length"}}, "-needs", filepath.Join(dir, "${user.id}"))})
	client := clientOf(t, e, "app", testbed.Legacy, nil)
	assert.Equal(t, protocol.Unavailable, testbed.ReasonOf(client.Call("pid", nil)))
	assert.NotContains(t, awaitService(t, e, "app", inState(api.Degraded, "cannot sign in with")).Why, "a-secret")

	touch(t, filepath.Join(dir, "anonymous"))
	testbed.Eventually(t, "the server starts", func() bool { return !client.Call("pid", nil).IsError })
	awaitService(t, e, "app", inState(api.Up, ""))
}

func TestCrashLoopShowsItsErrorAndIsLoggedOnce(t *testing.T) {
	t.Parallel()
	starts := filepath.Join(t.TempDir(), "starts")
	script := `echo >> "$1"; echo "starting as $$"; echo 'TypeError: port is not a number'
		for i in $(seq 40); do echo "    at frame (/srv/index.js:$i:1)"; done; echo 'Node.js v22'; exit 1`
	e, _ := hostAll(t, args{"app": args{"command": "sh", "args": []string{"-c", script, "sh", starts}}})
	why := awaitService(t, e, "app", inState(api.Down, "(exit status 1) with TypeError: port is not a number")).Why
	assert.NotContains(t, why, "index.js")
	testbed.Eventually(t, "it has started five times", func() bool {
		lines, _ := os.ReadFile(starts)
		return len(lines) >= 5
	})
	assert.Equal(t, 40, strings.Count(e.Output(), "at frame"))
}
