//go:build chaos

package chaos

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

const (
	quirkyProgram = "github.com/weft-mcp/weft/test/fixture/quirky"
	// patience covers a start or a drain that has to wait for the end of other faults.
	patience = 3 * testbed.Patience
)

// world is a bus, and three each of edges, workers and hosts.
type world struct {
	t *testing.T
	// cluster is nil if the bus is the embedded one of a further edge, which serves no client.
	cluster  testbed.Cluster
	embedded *testbed.Node
	disks    []disk
	members  map[Role]*[3]member
	// ready is a load balancer's picture of the edges.
	ready    [3]atomic.Bool
	edgeURLs [3]string
	answered atomic.Int64
	// mislabelsWrites makes calls that count as writes use the read-only tool.
	mislabelsWrites bool

	mu      sync.Mutex
	faults  []Fault
	unready []Unready
}

// member is an edge, a worker or a host, with every process that it has been.
type member struct {
	link  *testbed.Link
	lives []*testbed.Process
}

// newClusterWorld has three NATS nodes. One edge and one host know only one node each, so that a cut of routes can leave them stuck.
func newClusterWorld(t *testing.T) *world {
	w := &world{t: t, disks: []disk{newDisk(t), newDisk(t), newDisk(t)}}
	w.cluster = testbed.NewClusterIn(t, [3]string{string(w.disks[0]), string(w.disks[1]), string(w.disks[2])})
	w.populate(func(role Role, i int) []*testbed.Node {
		if role == Edge && i == 0 || role == Host && i == 1 {
			return w.cluster[i : i+1]
		}
		return w.cluster
	})
	return w
}

func newEmbeddedWorld(t *testing.T) *world {
	w := &world{t: t, disks: []disk{newDisk(t)}, embedded: &testbed.Node{Address: testbed.Address(t)}}
	w.start(Node, 0)
	w.populate(func(Role, int) []*testbed.Node { return []*testbed.Node{w.embedded} })
	return w
}

func (w *world) populate(nodesOf func(Role, int) []*testbed.Node) {
	w.members = map[Role]*[3]member{Worker: {}, Host: {}, Edge: {}}
	var balancer sync.WaitGroup
	w.t.Cleanup(balancer.Wait)
	for _, role := range []Role{Worker, Host, Edge} {
		for i := range 3 {
			w.members[role][i].link = testbed.NewLink(w.t, nodesOf(role, i)...)
			if role == Edge {
				w.edgeURLs[i] = "http://" + testbed.Address(w.t)
			}
			w.start(role, i)
		}
	}
	for i := range 3 {
		balancer.Go(func() { w.watchReadiness(w.t.Context(), i) })
	}
	w.awaitWhole()
}

func (w *world) watchReadiness(ctx context.Context, edge int) {
	probe := &http.Client{Timeout: time.Second}
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		began := time.Now()
		response, err := probe.Get(w.edgeURLs[edge] + "/readyz")
		w.ready[edge].Store(err == nil && response.StatusCode == http.StatusOK)
		if err != nil {
			continue
		}
		cause, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if response.StatusCode != http.StatusOK {
			w.mu.Lock()
			w.unready = append(w.unready, Unready{Span{began, time.Now()}, edge, strings.TrimSpace(string(cause))})
			w.mu.Unlock()
		}
	}
}

func (w *world) await(what string, condition func() bool) {
	testbed.Within(w.t, patience, what, condition)
}

// start returns when the program serves.
func (w *world) start(role Role, i int) {
	if role == Node && w.cluster != nil {
		w.cluster[i].Start(w.t)
		return
	} else if role == Node {
		w.embedded.Process = testbed.StartEdge(w.t, "--bus-listen", w.embedded.Address, "--data", string(w.disks[0])).Process
		return
	}
	m, name := &w.members[role][i], fmt.Sprint(role, i)
	program, args, serves := testbed.FixtureProgram, []string{"--service", "fx", "--name", name, "--tasks", taskModes}, "serving"
	switch role {
	case Edge:
		program, args, serves = testbed.EdgeProgram, []string{"--listen", strings.TrimPrefix(w.edgeURLs[i], "http://")}, "msg=ready"
	case Host:
		program, args = testbed.WorkerProgram, []string{"--name", "iso", "--isolation", "session", "--", testbed.Program(w.t, quirkyProgram), "-name", name}
	}
	p := testbed.Run(w.t, program, append([]string{"--nats", m.link.URL}, args...)...)
	m.lives = append(m.lives, p)
	w.await(name+" serves", func() bool { return strings.Contains(p.Output(), serves) })
}

func (w *world) process(role Role, i int) *testbed.Process {
	if role == Node && w.cluster != nil {
		return w.cluster[i].Process
	} else if role == Node {
		return w.embedded.Process
	}
	lives := w.members[role][i].lives
	return lives[len(lives)-1]
}

// awaitStore waits until every node is up, and the store's streams are current on each.
func (w *world) awaitStore() {
	for _, node := range w.cluster {
		w.await("a node is healthy", node.IsHealthy)
	}
}

// awaitWhole waits until each edge is ready, makes sessions and tasks, and reaches each worker.
func (w *world) awaitWhole() {
	w.awaitStore()
	for i, url := range w.edgeURLs {
		c, reached := testbed.NewTaskClient(w.t, url+"/mcp"), map[string]bool{}
		succeeds := func(reply *testbed.Reply) bool {
			defer reply.Close()
			return reply.Status == http.StatusOK && !strings.Contains(reply.Body(), protocol.MetaReason)
		}
		w.await("an edge reaches every worker", func() bool {
			if reply := c.Call("fx__name", `{}`); reply.Status == http.StatusOK {
				reached[reply.Text()] = true
			}
			return reached["worker0"] && reached["worker1"] && reached["worker2"] && w.ready[i].Load()
		})
		w.await("an edge reaches the store", func() bool {
			return succeeds(testbed.NewRaw(w.t, url+"/mcp").Post(initialize)) && succeeds(c.Call("fx__read_wait", `{"millis":1}`))
		})
	}
}

var (
	execution = regexp.MustCompile(`(?m)^started (\S+)$`)
	launch    = regexp.MustCompile(`launched \S+ (\d+)`)
)

// history ends the workers and hosts, and reads what each tool execution and each process wrote before it did anything else.
func (w *world) history() *History {
	w.mu.Lock()
	defer w.mu.Unlock()
	h := &History{Faults: w.faults, Unready: w.unready, Runs: map[string][]int{}, Hosts: map[string]int{}}
	for i := range 3 {
		for _, life := range w.members[Worker][i].lives {
			life.Kill()
			for _, match := range execution.FindAllStringSubmatch(life.Output(), -1) {
				h.Runs[match[1]] = append(h.Runs[match[1]], i)
			}
		}
		for _, life := range w.members[Host][i].lives {
			life.Kill()
			for _, match := range launch.FindAllStringSubmatch(life.Output(), -1) {
				h.Hosts[match[1]] = i
			}
		}
	}
	return h
}
