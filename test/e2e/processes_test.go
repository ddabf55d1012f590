//go:build unix

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/edge/admin/api"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

func TestProcessStopsWithItsSession(t *testing.T) {
	t.Parallel()
	first, f := testbed.Standalone(t)
	f.Worker("--servers", testbed.File(t, "mcp.json", serversJSON(t, args{
		"own": quirky(t, args{"isolation": "session", "max_processes": 3}), "users": quirky(t, nil),
	}))).Await(`(?s)msg=serving.*msg=serving`)
	url := testbed.RoundRobin(t, first, f.Edge()) + "/mcp"
	live := testbed.Connect(t, url, testbed.Legacy, nil)
	livePid, usersPid := live.Text("own__pid", nil), live.Text("users__pid", nil)
	for range 5 {
		passing := testbed.Connect(t, url, testbed.Legacy, nil)
		pid := passing.Text("own__pid", nil)
		passing.Text("users__pid", nil)
		require.NoError(t, passing.Close())
		awaitExit(t, pid)
	}
	assert.Equal(t, livePid, live.Text("own__pid", nil))
	assert.Equal(t, usersPid, live.Text("users__pid", nil))
	awaitService(t, first, "own", func(s api.Service) bool { return s.Instances[0].Processes == api.Processes{Open: 1, Max: 3} })
}

func TestRemoteSessionEndsWithItsClients(t *testing.T) {
	t.Parallel()
	handler := httpHandler(newHosted(t), nil)
	var deleted sync.Map
	remote := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			deleted.Store(r.Header.Get(protocol.HeaderSession), true)
		}
		handler.ServeHTTP(w, r)
	}))
	e, _ := hostAll(t, args{"a": args{"url": remote.URL}})
	client := clientOf(t, e, "a", testbed.Legacy, nil)
	session := client.Text("header", args{"text": protocol.HeaderSession})
	require.NoError(t, client.Close())
	testbed.Eventually(t, "the server hears of it", func() bool {
		_, ok := deleted.Load(session)
		return ok
	})
}

func TestOneUserCannotTakeAllProcesses(t *testing.T) {
	t.Parallel()
	const most = 8
	e, _ := hostAll(t, args{"a": quirky(t, args{"max_processes": most, "sandbox": false})}, "--config", testbed.File(t, "weft.yaml", threeKeys))
	url := e.URL + "/services/a/mcp"
	bob := connectUser(t, url, "bob", testbed.Legacy, nil)
	bobsPid := bob.Text("pid", nil)
	withCapability := func(i int) *testbed.Client {
		return connectUser(t, url, "ada", testbed.Legacy, &mcp.ClientOptions{
			Capabilities: &mcp.ClientCapabilities{Experimental: args{fmt.Sprint("kind", i): args{}}},
		})
	}

	for i := range most + 2 {
		withCapability(i).Text("pid", nil)
	}
	assert.Equal(t, bobsPid, bob.Text("pid", nil), "idle processes make room for their own user's")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for i := range most / 2 {
		client := withCapability(100 + i)
		go func() {
			_, _ = client.CallTool(ctx, &mcp.CallToolParams{Name: "wait", Arguments: args{"text": fmt.Sprint("held", i)}})
		}()
		e.Await(fmt.Sprint("started held", i))
	}
	assert.Equal(t, protocol.Overloaded, testbed.ReasonOf(withCapability(200).Call("pid", nil)))
	assert.Equal(t, bobsPid, bob.Text("pid", nil))
	assert.NotEmpty(t, connectUser(t, url, "eve", testbed.Modern, nil).Text("pid", nil))
}

func TestProcessCapFollowsTheMemory(t *testing.T) {
	t.Parallel()
	e, _ := hostAll(t, args{"a": quirky(t, args{"isolation": "session"})}, "--memory", "960MiB")
	var clients []*testbed.Client
	for range 12 {
		client := clientOf(t, e, "a", testbed.Legacy, nil)
		client.Text("pid", nil)
		clients = append(clients, client)
	}
	awaitService(t, e, "a", func(s api.Service) bool {
		return s.Instances[0].Processes == api.Processes{Open: 10, Max: 10, Evicted: 2}
	})
	assert.Regexp(t, `PROCESSES +EVICTED.*\na .* 10/10 +2`, newCLI(t, e.URL).ok("status"))
	assert.Equal(t, protocol.StateLost, testbed.ReasonOf(clients[0].Call("pid", nil)))
}
