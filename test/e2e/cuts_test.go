//go:build unix

package e2e

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

// afterElections is testbed.Eventually for a cluster with a cut route, whose streams may change their leaders several times.
func afterElections(t *testing.T, what string, condition func() bool) {
	t.Helper()
	testbed.Within(t, 3*testbed.Patience, what, condition)
}

func isReady(t *testing.T, e *testbed.Edge) bool {
	reply := testbed.NewRaw(t, e.URL+"/readyz").Do(http.MethodGet, "")
	defer reply.Close()
	return reply.Status == http.StatusOK
}

// awaitRoster returns when that many edges have read each other's reports. One that is cut off sooner takes itself for the only edge.
func awaitRoster(t *testing.T, cluster testbed.Cluster, edges int) {
	bucket, err := jetStreamOf(t, testbed.Join(t, cluster.URL())).KeyValue(testbed.Context(t), "weft_edges")
	require.NoError(t, err)
	watcher, err := bucket.WatchAll(testbed.Context(t))
	require.NoError(t, err)
	defer func() { _ = watcher.Stop() }()
	// An edge reads after each write. So it has read all reports once it has written twice since the last of them came.
	writes := map[string]int{}
	for report := range watcher.Updates() {
		if report == nil {
			continue
		}
		if _, isKnown := writes[report.Key()]; !isKnown {
			for key := range writes {
				writes[key] = 0
			}
		}
		writes[report.Key()]++
		if len(writes) == edges && slices.Min(slices.Collect(maps.Values(writes))) >= 2 {
			return
		}
	}
	require.Fail(t, "the edges did not report")
}

// hostOn runs a worker with a server named "iso" that has a process for each session.
func hostOn(t *testing.T, natsURL, name string) *testbed.Process {
	entry := quirky(t, args{"isolation": "session", "tasks": args{"wait": "optional"}}, "-name", name)
	return testbed.Join(t, natsURL).Worker("--servers", testbed.File(t, "mcp.json", serversJSON(t, args{"iso": entry})))
}

// trail follows an isolated session from call to call.
type trail struct {
	t       *testing.T
	session testbed.Raw
	// seen has each process that answered and each state_lost, without repeats of a process.
	seen []string
}

func newTrail(t *testing.T, e *testbed.Edge) *trail {
	return &trail{t: t, session: testbed.NewRaw(t, e.URL+"/mcp").As(testbed.Legacy)}
}

// call reports whether a process has answered.
func (tr *trail) call(e *testbed.Edge) bool {
	reply := tr.session.At(e.URL+"/mcp").Call("iso__pid", `{}`)
	defer reply.Close()
	result := reply.Response().Result
	switch reason := result.Object("_meta").Text(protocol.MetaReason); {
	case reason == string(protocol.StateLost):
		tr.seen = append(tr.seen, reason)
	case reason == "" && result != nil:
		tr.seen = slices.Compact(append(tr.seen, string(result.Get("content"))))
		return true
	}
	return false
}

func (tr *trail) requireOneProcess() {
	tr.t.Helper()
	require.Len(tr.t, tr.seen, 1)
}

func (tr *trail) requireOneMove() {
	tr.t.Helper()
	require.Len(tr.t, tr.seen, 3)
	require.EqualValues(tr.t, protocol.StateLost, tr.seen[1])
}

// trailOn returns a session whose process is on that worker.
func trailOn(t *testing.T, e *testbed.Edge, worker string) (tr *trail) {
	testbed.Eventually(t, "a session lands on "+worker, func() bool {
		tr = newTrail(t, e)
		return tr.session.Call("iso__name", `{}`).Text() == worker
	})
	require.True(t, tr.call(e))
	return tr
}

func TestEdgesMoveToTheNodeThatReachesBothSidesOfACut(t *testing.T) {
	t.Parallel()
	cluster := testbed.NewCluster(t)
	hostOn(t, cluster[0].URL(), "a")
	hostOn(t, cluster[1].URL(), "b")
	servers := []*recorded{serveFixture(t, testbed.Join(t, cluster[0].URL()), "a"), serveFixture(t, testbed.Join(t, cluster[1].URL()), "b")}
	var edges []*testbed.Edge
	for i := range 2 {
		others := testbed.NewLink(t, cluster[1-i], cluster[2])
		others.Sever(t)
		edges = append(edges, testbed.Join(t, cluster[i].URL()+","+others.URL).Edge("--task-after", "100ms"))
		others.Heal(t)
	}
	trails := []*trail{trailOn(t, edges[0], "a"), trailOn(t, edges[1], "b")}
	// Each edge follows a task on the far side.
	tasks := testbed.NewTaskClient(t, edges[0].URL+"/mcp")
	ids := []string{tasks.At(edges[1].URL+"/mcp").StartTask("a__wait", `{"text":"x"}`), tasks.StartTask("b__wait", `{"text":"x"}`)}

	cluster.CutRoute(0, 1)
	for _, e := range edges {
		afterElections(t, "an edge moves", func() bool { return strings.Contains(e.Output(), `reaches everything" node=n2`) })
	}
	for _, e := range edges {
		assert.True(t, isReady(t, e))
		assert.NotContains(t, e.Output(), "not ready")
		for _, tr := range trails {
			afterElections(t, "a session is served", func() bool { return tr.call(e) })
			tr.requireOneProcess()
		}
	}
	for i, name := range []string{"a", "b"} {
		servers[i].Release("x")
		assert.Equal(t, name+" finished x", resultAfterElections(t, tasks, ids[i]))
		assert.Len(t, servers[i].events, 1, "it started once, and was not cancelled")
	}
}

// resultAfterElections returns a task's result, and overlooks that the store is away now and then.
func resultAfterElections(t *testing.T, c testbed.Raw, id string) (text string) {
	t.Helper()
	afterElections(t, "a task ends", func() bool {
		task := c.Task(protocol.MethodGetTask, id).Response().Result
		require.Contains(t, []string{"", "working", "completed"}, task.Text("status"), "%s", task)
		for content := range protocol.Elements(task.Object("result").Get("content")) {
			text = protocol.Object(content).Text("text")
		}
		return text != ""
	})
	return text
}

// edgesOnEachSide returns two edges, on the first two nodes, that know no other.
func edgesOnEachSide(t *testing.T, cluster testbed.Cluster) []*testbed.Edge {
	return []*testbed.Edge{testbed.Join(t, cluster[0].URL()).Edge("--task-after", "100ms"), testbed.Join(t, cluster[1].URL()).Edge("--task-after", "100ms")}
}

func TestOneSideOfACutStaysReadyAndSessionsMoveThere(t *testing.T) {
	t.Parallel()
	cluster := testbed.NewCluster(t)
	hostOn(t, cluster[0].URL(), "a")
	hostOn(t, cluster[1].URL(), "b")
	edges := edgesOnEachSide(t, cluster)
	trails := []*trail{trailOn(t, edges[0], "a"), trailOn(t, edges[1], "b")}

	cluster.SeverRoute(t, 0, 1)
	// The sides may swap while NATS elects its leaders, so each session may move more than once.
	var aside *testbed.Edge
	afterElections(t, "one edge is ready, and serves both sessions", func() bool {
		for i, e := range edges {
			aside = edges[1-i]
			if isReady(t, e) && !isReady(t, aside) && trails[0].call(e) && trails[1].call(e) {
				return true
			}
		}
		return false
	})
	require.Greater(t, len(trails[0].seen)+len(trails[1].seen), 2, "a session has moved")
	for _, tr := range trails {
		tr.call(aside)
	}

	cluster.HealRoute(t, 0, 1)
	for _, e := range edges {
		afterElections(t, "each edge serves both sessions", func() bool { return isReady(t, e) && trails[0].call(e) && trails[1].call(e) })
	}
	for _, tr := range trails {
		assert.LessOrEqual(t, len(tr.seen), 5, "it does not alternate: %v", tr.seen)
		for i, seen := range tr.seen {
			assert.Equal(t, i%2 == 1, seen == string(protocol.StateLost), "each move is told once: %v", tr.seen)
		}
	}
}

func TestTasksGoOnAtTheEdgeThatReachesTheirWorker(t *testing.T) {
	t.Parallel()
	cluster := testbed.NewCluster(t)
	server := serveFixture(t, testbed.Join(t, cluster[0].URL()), "fx")
	edges := edgesOnEachSide(t, cluster)
	near := testbed.NewTaskClient(t, edges[0].URL+"/mcp")
	far := near.At(edges[1].URL + "/mcp")
	ids := map[string]string{"near": near.StartTask("fx__wait", `{"text":"near"}`), "far": far.StartTask("fx__wait", `{"text":"far"}`)}
	asked := testbed.NewRaw(t, edges[0].URL+"/mcp").As(testbed.Legacy)
	asking := asked.Call("fx__elicit", `{}`)
	answer := `{"jsonrpc":"2.0","id":` + string(asking.Next().ID) + `,"result":{"action":"accept","content":{"name":"Ada"}}}`

	cluster.CutRoute(0, 1)
	edges[1].Await("an instance stopped beating")
	assert.NotEqual(t, http.StatusAccepted, asked.At(edges[1].URL+"/mcp").Post(answer).Status, "an answer is not dropped in silence")
	assert.Equal(t, http.StatusAccepted, asked.Post(answer).Status)
	assert.Equal(t, "hello Ada", asking.Text())
	afterElections(t, "the far edge steps aside", func() bool { return !isReady(t, edges[1]) })
	assert.Regexp(t, `does not reach the service "fx"|reaches neither the store`, far.At(edges[1].URL+"/readyz").Do(http.MethodGet, "").Body())

	for name, id := range ids {
		server.Release(name)
		assert.Equal(t, "fx finished "+name, resultAfterElections(t, near, id))
	}
	assert.Len(t, server.events, 3, "each started once, and none was cancelled")
	cluster.HealRoute(t, 0, 1)
	afterElections(t, "both edges are ready again", func() bool { return isReady(t, edges[0]) && isReady(t, edges[1]) })
}

func TestFinalTaskStaysFinalWhileItsOldLeaderIsCutOff(t *testing.T) {
	t.Parallel()
	cluster := testbed.NewCluster(t)
	var edges []*testbed.Edge
	for _, node := range cluster {
		edges = append(edges, testbed.Join(t, node.URL()).Edge("--task-after", "100ms"))
	}
	var leader int
	testbed.Eventually(t, "the tasks have a leader", func() bool {
		info, err := streamInfo(t, cluster.URL(), "KV_weft_tasks")
		if err != nil {
			return false
		}
		leader = slices.Index([]string{"n0", "n1", "n2"}, info.Cluster.Leader)
		return leader >= 0
	})
	next, last := (leader+1)%3, (leader+2)%3
	server := serveFixture(t, testbed.Join(t, cluster[next].URL()), "fx")
	serveFixture(t, testbed.Join(t, cluster[leader].URL()), "lone")
	c := testbed.NewTaskClient(t, edges[next].URL+"/mcp")
	for _, e := range edges {
		testbed.Eventually(t, "the services are listed", func() bool {
			tools := string(c.At(e.URL+"/mcp").Request("1", "tools/list", "{}").Result())
			return strings.Contains(tools, "fx__wait") && strings.Contains(tools, "lone__elicit")
		})
	}
	awaitRoster(t, cluster, len(edges))
	id := c.StartTask("fx__wait", `{"text":"x"}`)
	stale := c.At(edges[leader].URL + "/mcp")
	stale.AwaitTask(id, "working")
	asking := testbed.NewRaw(t, edges[leader].URL+"/mcp").As(testbed.Legacy).Call("lone__elicit", `{}`)
	require.True(t, asking.Next().IsRequest())

	cluster.CutRoute(leader, next)
	cluster.CutRoute(leader, last)
	server.Release("x")
	assert.ErrorContains(t, stale.Task(protocol.MethodGetTask, id).Response().Err(), "the request needs the task store",
		"the old leader still answers reads, and cannot know whether the task has ended")
	assert.Equal(t, "fx finished x", resultAfterElections(t, c, id))
	assert.Contains(t, asking.Text(), "cut off from the rest", "a question does not wait for an answer that other edges would drop")
	afterElections(t, "the edge on the lone node steps aside", func() bool { return !isReady(t, edges[leader]) })
	assert.True(t, isReady(t, edges[next]))
}

func TestWorkersThatComeAndGoLeaveTheEdgesOfAClusterAlone(t *testing.T) {
	t.Parallel()
	cluster := testbed.NewCluster(t)
	first := hostOn(t, cluster[0].URL(), "first")
	edges := edgesOnEachSide(t, cluster)
	tr := trailOn(t, edges[0], "first")
	tasks := testbed.NewTaskClient(t, edges[1].URL+"/mcp")
	id := tasks.StartTask("iso__wait", `{"text":"x"}`)
	first.Await("started x")

	first.Kill()
	hostOn(t, cluster[1].URL(), "second")
	testbed.Join(t, cluster[2].URL()).Fixture("brief").Stop(testbed.Patience)
	assert.Contains(t, string(tasks.AwaitTask(id, "failed")), "its worker stopped")
	for _, e := range edges {
		testbed.Eventually(t, "the session is served", func() bool { return tr.call(e) })
		assert.NotContains(t, e.Output(), "trying other NATS nodes")
	}
	tr.requireOneMove()
}

func TestIsolatedCallersKeepOneProcessWhileTheStoreIsFull(t *testing.T) {
	t.Parallel()
	node := testbed.NewNode(t, "")
	f := testbed.Join(t, node.URL())
	workers := map[string]*testbed.Process{"a": hostOn(t, node.URL(), "a"), "b": hostOn(t, node.URL(), "b")}
	edges := []*testbed.Edge{f.Edge(), f.Edge()}
	tr, modern := newTrail(t, edges[0]), testbed.NewRaw(t, edges[0].URL+"/mcp").As(testbed.Modern)
	makeRoom := node.Fill(t)
	visit := func(edges ...*testbed.Edge) {
		for _, e := range edges {
			testbed.Eventually(t, "the session is served", func() bool { return tr.call(e) })
		}
	}

	pid := modern.Call("iso__pid", `{}`).Text()
	require.Regexp(t, `^\d+$`, pid)
	visit(edges...)
	hostOn(t, node.URL(), "c")
	edges = append(edges, f.Edge())
	visit(edges...)
	tr.requireOneProcess()
	for _, e := range edges {
		assert.Equal(t, pid, modern.At(e.URL+"/mcp").Call("iso__pid", `{}`).Text())
	}

	require.Zero(t, workers[tr.session.Call("iso__name", `{}`).Text()].Stop(testbed.Patience))
	visit(edges...)
	tr.requireOneMove()

	makeRoom()
	testbed.Eventually(t, "the pins are stored", func() bool {
		info, err := streamInfo(t, node.URL(), "KV_weft_pins")
		return err == nil && info.State.Msgs == 2
	})
	visit(f.Edge())
	tr.requireOneMove()
}
