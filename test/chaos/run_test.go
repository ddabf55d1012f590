//go:build chaos

package chaos

import (
	"cmp"
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/test/testbed"
)

var (
	seed    = flag.Uint64("seed", 1, "chooses the faults and the calls")
	faults  = flag.Int("faults", 32, "how many faults to inject on the cluster; the embedded bus gets a tenth as many, and at least 8")
	clients = flag.Int("clients", 24, "how many clients call at once, beside those with tasks and with isolated sessions")
	pause   = flag.Duration("pause", 10*time.Millisecond, "how long a client waits between calls")
)

const taskClients, isolatedClients = 4, 6

func TestMain(m *testing.M) { testbed.Main(m) }

// run keeps the fabric under load while the storms pass, and returns what happened.
func run(t *testing.T, w *world, storms []storm) *History {
	ctx, stop := context.WithCancel(t.Context())
	var group sync.WaitGroup
	defer group.Wait()
	defer stop()
	var loads []*client
	add := func(count int, load func(*client, context.Context)) {
		for range count {
			c := newClient(w, len(loads), rand.New(rand.NewPCG(*seed, uint64(len(loads)+1))))
			loads = append(loads, c)
			group.Go(func() {
				defer c.http.CloseIdleConnections()
				load(c, ctx)
			})
		}
	}
	add(*clients, (*client).runCalls)
	add(taskClients, (*client).runTasks)
	add(isolatedClients, (*client).runIsolated)
	for _, lanes := range storms {
		w.weather(lanes)
	}
	stop()
	group.Wait()

	history := w.history()
	for _, c := range loads {
		history.Calls, history.Probes, history.Tasks = append(history.Calls, c.calls...), append(history.Probes, c.probes...), append(history.Tasks, c.tasks...)
	}
	summarize(t, history)
	return history
}

// summarize logs how each kind of request has ended, and makes sure that the run has tried each.
func summarize(t *testing.T, h *History) {
	outcomes := map[string]map[string]int{"calls": {}, "isolated calls": {}, "questions": {}, "tasks": {}}
	count := func(kind, token string, question *Question, answers []Answer) {
		outcome := "no answer"
		if len(answers) > 0 && answers[0].Failed {
			outcome = cmp.Or(string(answers[0].Reason), "failed by itself")
		} else if len(answers) > 0 {
			outcome = "ok"
		}
		outcomes[kind][outcome]++
		outcomes[kind]["all"]++
		if len(h.Runs[token]) > 1 {
			outcomes[kind]["ran again"]++
		}
		if question != nil {
			outcomes["questions"][outcome]++
			outcomes["questions"]["all"]++
		}
	}
	for _, call := range h.Calls {
		kind := "calls"
		if call.Isolated {
			kind = "isolated calls"
		}
		count(kind, call.Token, call.Question, call.Answers)
		if len(call.Edges) > 1 {
			outcomes[kind]["resumed"]++
		}
	}
	for _, task := range h.Tasks {
		if task.Refusal != "" {
			task.Ends = []Answer{{Failed: true, Reason: "refused as " + task.Refusal}}
		}
		count("tasks", task.Token, task.Question, task.Ends)
	}
	t.Logf("seed %d: %d faults, %d session probes, %d failed checks of /readyz", *seed, len(h.Faults), len(h.Probes), len(h.Unready))
	for kind, counts := range outcomes {
		t.Logf("%s: %v", kind, counts)
		assert.Greater(t, counts["ok"], counts["all"]/2, "most %s must succeed", kind)
	}
}

// check shows the first few violations of each kind.
func check(t *testing.T, history *History) {
	const shown = 5
	counts := map[string]int{}
	for _, violation := range history.Violations() {
		kind, _, _ := strings.Cut(violation, ":")
		counts[kind]++
		if counts[kind] <= shown {
			t.Error(violation)
		}
	}
	assert.Empty(t, counts)
}

func TestChaosOnACluster(t *testing.T) {
	t.Parallel()
	p := newPlanner()
	check(t, run(t, newClusterWorld(t), p.storms(*faults, p.cutRoutes, p.harmNodes, p.fillDisk, p.spareBus)))
}

func TestChaosOnAnEmbeddedBus(t *testing.T) {
	p := newPlanner()
	check(t, run(t, newEmbeddedWorld(t), p.storms(max(8, *faults/10), func() storm {
		steps := append(slices.Concat(p.fillDisk()...), p.next(Node, Kill, Freeze, Restart))
		for i := range steps {
			steps[i].Index = 0
		}
		return storm{steps}
	})))
}

// A tool that writes but claims to be read-only breaks "at most once" for real, which the checker must see.
func TestChaosNoticesABrokenGuarantee(t *testing.T) {
	w := newEmbeddedWorld(t)
	w.mislabelsWrites = true
	kill := func(i int) step { return step{Fault: Fault{Harm: Kill, Role: Worker, Index: i}} }
	violations := run(t, w, []storm{{{kill(0), kill(1)}}}).Violations()
	if assert.NotEmpty(t, violations) {
		assert.Contains(t, violations[0], "a call that writes ran twice")
	}
}
