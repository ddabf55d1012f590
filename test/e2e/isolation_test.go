//go:build unix

package e2e

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
	"github.com/weft-mcp/weft/worker"
)

var threeKeys = `auth:
  keys:
    - {user: ada, key: ` + keyOf("ada") + `}
    - {user: bob, key: ` + keyOf("bob") + `}
    - {user: "../ada", key: ` + keyOf("eve") + `}
`

func connectUser(t *testing.T, url, user, revision string, options *mcp.ClientOptions) *testbed.Client {
	transport := &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: testbed.Bearer(keyOf(user))}}
	return testbed.ConnectOver(t, transport, revision, options)
}

func TestIsolationHoldsAcrossEdgesAndWorkers(t *testing.T) {
	t.Parallel()
	f := testbed.NewFabric(t)
	file := testbed.File(t, "mcp.json", serversJSON(t, args{
		"user": quirky(t, nil), "session": quirky(t, args{"isolation": "session"}), "own": quirky(t, args{"cwd": "users/${user.id}"}),
	}))
	workers := []*testbed.Process{f.Worker("--servers", file), f.Worker("--servers", file)}
	for _, w := range workers {
		w.Await(`(?s)msg=serving.*msg=serving.*msg=serving`)
	}
	f.Worker("--name", "shared", "--isolation", "shared", "--", testbed.Program(t, quirkyProgram))
	config := testbed.File(t, "weft.yaml", threeKeys)
	url := testbed.RoundRobin(t, f.Edge("--config", config), f.Edge("--config", config)) + "/mcp"
	changed := make(chan struct{}, 100)
	ada := connectUser(t, url, "ada", testbed.Legacy, &mcp.ClientOptions{
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { changed <- struct{}{} },
	})
	adaAgain, bob := connectUser(t, url, "ada", testbed.Legacy, nil), connectUser(t, url, "bob", testbed.Legacy, nil)

	for service, want := range map[string][]string{
		"shared": {"1", "2", "3", "4", "5", "6"}, "user": {"1", "2", "1", "3", "4", "2"}, "session": {"1", "1", "1", "2", "2", "2"},
	} {
		var counts []string
		for _, client := range []*testbed.Client{ada, adaAgain, bob, ada, adaAgain, bob} {
			counts = append(counts, client.Text(service+"__count", nil))
		}
		assert.Equal(t, want, counts, service)
	}

	adaAgain.Text("user__grow", args{"text": "grown"})
	testbed.Receive(t, changed)
	ada.AwaitTool("user__grown")
	assert.NotContains(t, bob.ToolNames(), "user__grown")

	users, err := filepath.EvalSymlinks(filepath.Join(filepath.Dir(file), "users"))
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(users, "ada"), ada.Text("own__cwd", nil))
	eves := connectUser(t, url, "eve", testbed.Modern, nil).Text("own__cwd", nil)
	assert.Equal(t, users, filepath.Dir(eves))
	assert.NotEqual(t, "ada", filepath.Base(eves))

	assert.Equal(t, protocol.OutcomeUnknown, testbed.ReasonOf(ada.Call("user__exit", nil)))
	assert.Equal(t, protocol.StateLost, testbed.ReasonOf(adaAgain.Call("user__count", nil)))
	assert.Equal(t, "1", adaAgain.Text("user__count", nil))
	assert.Equal(t, "3", bob.Text("user__count", nil))

	pid, survivor := bob.Text("session__pid", nil), 0
	testbed.Eventually(t, "a worker has logged "+pid, func() bool {
		survivor = 1 - survivor
		return strings.Contains(workers[1-survivor].Output(), "launched quirky "+pid+`"`)
	})
	workers[1-survivor].Signal(syscall.SIGTERM)
	require.Zero(t, workers[1-survivor].ExitCode())
	assert.Equal(t, protocol.StateLost, testbed.ReasonOf(bob.Call("session__count", nil)))
	assert.Equal(t, "1", bob.Text("session__count", nil))
}

func TestLongestIdleProcessMakesRoomBeforeACallIsRefused(t *testing.T) {
	t.Parallel()
	e, _ := hostAll(t, args{"a": quirky(t, args{"isolation": "session", "max_processes": 2})})
	connect := func() *testbed.Client { return clientOf(t, e, "a", testbed.Legacy, nil) }
	first, second, third := connect(), connect(), connect()
	firstPID, secondPID := first.Text("pid", nil), second.Text("pid", nil)
	first.Text("pid", nil)
	third.Text("pid", nil)
	awaitExit(t, secondPID)
	assert.Equal(t, firstPID, first.Text("pid", nil))
	assert.Equal(t, protocol.StateLost, testbed.ReasonOf(second.Call("pid", nil)))

	for name, client := range map[string]*testbed.Client{"first": first, "third": third} {
		go func() {
			_, _ = client.CallTool(t.Context(), &mcp.CallToolParams{Name: "wait", Arguments: args{"text": name}})
		}()
		e.Await(`started ` + name)
	}
	assert.Equal(t, protocol.Overloaded, testbed.ReasonOf(second.Call("pid", nil)))
}

func TestEachClientSeesTheToolsForItsCapabilities(t *testing.T) {
	t.Parallel()
	entries := args{}
	for _, isolation := range []string{"shared", "user", "session"} {
		entries[isolation] = quirky(t, args{"isolation": isolation}, "-by-capability")
		entries[isolation+"-legacy"] = quirky(t, args{"isolation": isolation}, "-by-capability", "-discover", "refuse")
	}
	e, _ := hostAll(t, entries)
	testbed.EachEra(t, func(t *testing.T, revision string) {
		for service := range entries {
			plain := clientOf(t, e, service, revision, nil)
			assert.NotContains(t, plain.ToolNames(), "elicit", service)
			assert.Contains(t, plain.Text("client", nil), "elicitation=false", service)
			assert.Contains(t, clientOf(t, e, service, revision, answering("Ada")).ToolNames(), "elicit", service)
		}
	})
}

func TestPersonalEntryThatCannotStartSaysSo(t *testing.T) {
	t.Parallel()
	keys, page := t.TempDir(), serveHTTP(t, http.NotFoundHandler())
	touch(t, filepath.Join(keys, "ada"))
	e, _ := hostAll(t, args{
		"own":    quirky(t, nil, "-needs", filepath.Join(keys, "${user.id}")),
		"remote": args{"url": "http://" + testbed.Address(t) + "/${user.id}"},
		"page":   args{"url": page.URL + "/${user.id}"},
	}, "--config", testbed.File(t, "weft.yaml", threeKeys))
	e.Await(`(?s)msg=serving.*msg=serving`)
	e.Await(`cannot serve.*service=remote .*cannot reach the server`)
	testbed.EachEra(t, func(t *testing.T, revision string) {
		assert.Equal(t, "x", connectUser(t, e.URL+"/mcp", "ada", revision, nil).Text("own__echo", args{"text": "x"}))
		bob := connectUser(t, e.URL+"/mcp", "bob", revision, nil)
		for _, service := range []string{"own", "page"} {
			result := bob.Call(service+"__echo", nil)
			assert.Equal(t, protocol.Unavailable, testbed.ReasonOf(result), service)
			assert.Contains(t, testbed.TextOf(result), "cannot start", service)
		}
	})
	e.Await(`cannot start for a user.*service=own .*user=bob .*exit status 3`)
}

func TestIsolatedCallersAreRoutedByToolInARollingDeploy(t *testing.T) {
	t.Parallel()
	f := testbed.NewFabric(t)
	for _, version := range []struct{ name, lacks string }{{"old", "^cwd$"}, {"new", "^env$"}} {
		entry := quirky(t, args{"isolation": "session", "deny": version.lacks}, "-name", version.name)
		f.Worker("--servers", testbed.File(t, "mcp.json", serversJSON(t, args{"a": entry}))).Await(`msg=serving`)
	}
	url := f.Edge().URL + "/mcp"
	for range 4 {
		for tool, version := range map[string]string{"a__env": "old", "a__cwd": "new"} {
			client := testbed.Connect(t, url, testbed.Legacy, nil)
			assert.False(t, client.Call(tool, nil).IsError)
			assert.Equal(t, version, client.Text("a__name", nil), "it stays with its state")
		}
		assert.Contains(t, testbed.Connect(t, url, testbed.Legacy, nil).ToolNames(), "a__cwd")
	}
}

func TestPerCallerServiceIsRoutedByToolInARollingDeploy(t *testing.T) {
	t.Parallel()
	f := testbed.NewFabric(t)
	f.Serve(newRecorded(t, "old").Server.Server, worker.Options{Service: "a", PerCaller: true})
	f.Serve(newHosted(t).Server.Server, worker.Options{Service: "a", PerCaller: true})
	client := testbed.Connect(t, f.Edge().URL+"/mcp", testbed.Modern, nil)
	assert.Contains(t, client.ToolNames(), "a__count")
	for i := range 20 {
		assert.Equal(t, strconv.Itoa(i+1), client.Text("a__count", nil))
	}
}

func TestTaskWaitsWhileItsUsersServerCannotStart(t *testing.T) {
	t.Parallel()
	f, keys, config := testbed.NewFabric(t), t.TempDir(), testbed.File(t, "weft.yaml", threeKeys)
	entry := quirky(t, args{"tasks": args{"echo": "optional"}}, "-needs", filepath.Join(keys, "${user.id}"))
	file, key := testbed.File(t, "mcp.json", serversJSON(t, args{"a": entry})), filepath.Join(keys, "ada")
	adaAt := func(e *testbed.Edge) testbed.Raw {
		return testbed.NewTaskClient(t, e.URL+"/mcp").With("Authorization", "Bearer "+keyOf("ada"))
	}
	touch(t, key)
	w, first := f.Worker("--servers", file), f.Edge("--config", config)
	require.Contains(t, string(adaAt(first).Request("1", "tools/list", "{}").Result()), "a__echo")
	require.Zero(t, w.Stop(testbed.Patience))
	id := adaAt(first).StartTask("a__echo", `{"text":"x"}`)
	first.Kill()

	require.NoError(t, os.Remove(key))
	w = f.Worker("--servers", file)
	ada := adaAt(f.Edge("--config", config))
	w.Await(`cannot start for a user.*user=ada`)
	touch(t, key)
	assert.Equal(t, "x", ada.TaskText(id))
}
