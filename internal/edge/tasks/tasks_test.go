package tasks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/resolve"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

// idleExtension has a real store, and changes no task by itself.
func idleExtension(t *testing.T, url string, observe call.Observer) *Extension {
	ctx := testbed.Context(t)
	conn, err := bus.Dial(ctx, bus.Config{URL: url, Log: testbed.Log(t)})
	require.NoError(t, err)
	t.Cleanup(conn.NATS.Close)
	peers, err := edges.Join(conn)
	require.NoError(t, err)
	rules, err := policy.Open("")
	require.NoError(t, err)
	router := &route.Router{Log: conn.Log}
	router.Catalog, err = catalog.New(ctx, conn, nil, peers)
	require.NoError(t, err)
	resolver, err := resolve.New(conn, peers, router, rules, nil, 0)
	require.NoError(t, err)
	options := Options{Wait: time.Hour, Limit: time.Hour, Keep: time.Hour, KeepFetched: time.Hour}
	x, err := New(options, Edge{Conn: conn, Peers: peers, Rules: rules, Resolver: resolver, Router: router, Observe: observe})
	require.NoError(t, err)
	t.Cleanup(x.Close)
	return x
}

func queuedTask(t require.TestingT, x *Extension, effect policy.Effect, params string) *record {
	c := &call.Call{
		Caller:  &call.Caller{Identity: &policy.Identity{User: bus.NewID()}},
		Request: protocol.NewRequest([]byte("1"), protocol.MethodCallTool, protocol.Object(params)),
		Target:  call.Target{Item: policy.Item{Service: "s", Name: "t", Effect: effect}},
	}
	r := x.creator.newRecord(c, bus.NewID(), time.Now(), time.Hour)
	r.queue(0)
	require.NoError(t, x.store.create(context.Background(), r))
	return r
}

// life plays clients, edges and a worker against one task. Each acts on any version that it may once have read.
type life struct {
	x        *Extension
	versions []*record
	// attempt takes the outcome of the call that is out, which a cancel does not withdraw.
	attempt chan outcome

	// What the task must be like.
	phase   taskPhase
	reads   bool
	reruns  int
	open    map[string]bool
	asked   map[string]bool // every key so far
	answers int             // that the next request must have
}

func (l *life) latest() *record { return l.versions[len(l.versions)-1] }

func (l *life) anyVersion(t *rapid.T) *record {
	back := rapid.SampledFrom([]int{0, 0, 0, 1, 2, 5}).Draw(t, "versions back")
	return new(*l.versions[max(0, len(l.versions)-1-back)])
}

func (l *life) start(t *rapid.T) {
	r := l.anyVersion(t)
	if r.Phase != phaseQueued {
		return
	}
	next, attempt := *r, make(chan outcome)
	next.Ticket = bus.Ticket{Instance: "i", Call: r.ID + bus.NewID()}
	_, err := l.x.runner.takeOver(t.Context(), r, next, func(*run) outcome { return <-attempt })
	if err == nil {
		l.attempt = attempt
	}
	if r.revision != l.latest().revision {
		require.ErrorIs(t, err, kv.ErrConflict, "an edge that is behind must send nothing")
		return
	}
	require.NoError(t, err)
	l.phase = phaseRunning
}

func (l *life) finish(t *rapid.T) {
	if l.attempt == nil {
		return
	}
	result := func(text string) outcome { return outcome{response: &protocol.Message{Result: protocol.Object(text)}} }
	o, phase := result(`{"content":[]}`), phaseCompleted
	switch rapid.SampledFrom([]string{"lost", "questions", "refused", "not yet", "lost", "questions", "error", "result"}).Draw(t, "outcome") {
	case "error":
		o, phase = outcome{response: &protocol.Message{Error: protocol.Object(`{"code":1,"message":"no"}`)}}, phaseFailed
	case "refused":
		o, phase = outcome{err: bus.Refusal{Reason: protocol.Overloaded}}, phaseQueued
	case "not yet":
		o, phase, l.answers = result(`{"resultType":"input_required","requestState":"s"}`), phaseQueued, 0
	case "questions":
		o, phase, l.answers = result(`{"resultType":"input_required","inputRequests":{"a":{},"b.c":{}}}`), phaseAsking, 0
	case "lost":
		o, phase = (outcome{err: errWorkerGone}), phaseFailed
		if l.reads && l.reruns < maxReruns {
			phase, l.reruns = phaseQueued, l.reruns+1
		}
	}
	l.deliver(o)
	if l.phase == phaseRunning {
		l.phase, l.open = phase, nil
	}
}

func (l *life) deliver(o outcome) {
	l.attempt <- o
	l.x.runner.group.Wait()
	l.attempt = nil
}

func (l *life) answer(t *rapid.T) {
	r, responses := l.anyVersion(t), protocol.Object("{}")
	keys := append(slices.Sorted(maps.Keys(l.asked)), "unknown")
	for _, key := range rapid.SliceOfN(rapid.SampledFrom(keys), 1, 4).Draw(t, "keys") {
		// A client knows only the keys that were stored before its request was read.
		responses = responses.With(key, []byte("{}"))
		if l.open[key] && l.phase == phaseAsking {
			r, l.answers = new(*l.latest()), l.answers+1
			delete(l.open, key)
		}
	}
	require.NoError(t, l.x.methods.update(t.Context(), r, responses))
	if l.phase == phaseAsking && len(l.open) == 0 {
		l.phase = phaseQueued
	}
}

// end cancels the task or lets its time run out, but seldom, so that lives get long.
func (l *life) end(t *rapid.T) {
	r := l.anyVersion(t)
	switch rapid.IntRange(0, 15).Draw(t, "end") {
	case 7:
		require.NoError(t, l.x.methods.cancel(t.Context(), r))
		if !l.phase.isFinal() {
			l.phase = phaseCancelled
		}
	case 8:
		r.StartBy, r.EndBy = r.Created, r.Created
		_, err := l.x.methods.endIfOverdue(t.Context(), r)
		require.NoError(t, err)
		if r.revision == l.latest().revision && !l.phase.isFinal() {
			l.phase = phaseFailed
		}
	}
}

func (l *life) check(t *rapid.T) {
	before := l.latest()
	r, err := l.x.store.load(t.Context(), before.ID)
	require.NoError(t, err)
	require.Equal(t, l.phase, r.Phase)
	if r.revision != before.revision {
		require.False(t, before.Phase.isFinal(), "a final state has changed")
		l.versions = append(l.versions, r)
	}

	switch r.Phase {
	case phaseAsking:
		open := map[string]bool{}
		for key := range r.body.Object("questions").All() {
			require.True(t, l.open[key] || l.open == nil && !l.asked[key], "the key %q is used again", key)
			open[key], l.asked[key] = true, true
		}
		require.Len(t, open, 2-l.answers)
		l.open = open
	case phaseQueued, phaseRunning:
		responses := string(r.body.Object("request").Get("inputResponses"))
		require.Contains(t, map[int][]string{0: {""}, 2: {`{"a":{},"b.c":{}}`, `{"b.c":{},"a":{}}`}}[l.answers], responses)
		indexed, err := l.x.store.indexed(t.Context(), r.Index)
		require.NoError(t, err, "no edge would find the task")
		require.Equal(t, r.revision, indexed.revision)
	default:
		require.Empty(t, r.Index)
	}
	l.x.store.quotas.mu.Lock()
	defer l.x.store.quotas.mu.Unlock()
	require.Equal(t, usage{1, len(r.body)}, l.x.store.quotas.accountLocked(r.Job.Caller.User).total())
}

func TestATaskKeepsItsPromisesInAnyOrderOfEvents(t *testing.T) {
	t.Parallel()
	var recorded []call.Outcome // Runs write it while the test waits for them.
	x := idleExtension(t, testbed.NewFabric(t).NATS, func(record call.Record) { recorded = append(recorded, record.Outcome) })
	rapid.Check(t, func(t *rapid.T) {
		recorded = nil
		effect := rapid.SampledFrom([]policy.Effect{policy.Reads, policy.Writes}).Draw(t, "effect")
		l := &life{x: x, versions: []*record{queuedTask(t, x, effect, `{"name":"t"}`)}, phase: phaseQueued, reads: effect == policy.Reads, asked: map[string]bool{}}
		defer func() {
			if l.attempt != nil {
				l.deliver(outcome{err: errMovedOn})
			}
		}()
		t.Repeat(map[string]func(*rapid.T){"start": l.start, "finish": l.finish, "answer": l.answer, "end": l.end, "": l.check})
		if !l.phase.isFinal() {
			require.Empty(t, recorded)
			return
		}
		require.Len(t, recorded, 1, "a call is recorded once")
		require.Contains(t, map[taskPhase][]call.Outcome{
			phaseCompleted: {call.OK}, phaseCancelled: {call.Cancelled}, phaseFailed: {call.Failed, "outcome_unknown", "unavailable", "timeout"},
		}[l.phase], recorded[0])
	})
}

func TestLargeBodiesGoOnceNoTaskHasThem(t *testing.T) {
	t.Parallel()
	x, ctx := idleExtension(t, testbed.NewFabric(t).NATS, func(call.Record) {}), testbed.Context(t)
	large := fmt.Sprintf(`{"text":%q}`, strings.Repeat("x", maxInline))
	finish := func() (request, result *record) {
		request = queuedTask(t, x, policy.Reads, large)
		result, err := x.store.change(ctx, request, func(next *record) error {
			next.complete(protocol.Object(large))
			return nil
		})
		require.NoError(t, err)
		return request, result
	}
	replaced, kept := finish()
	_, done := finish()
	expired := *done
	expired.Expires = time.Now()
	require.NoError(t, x.store.save(ctx, done, &expired))
	store, err := x.store.blobs.Bucket(ctx)
	require.NoError(t, err)
	stored := func() (names []string) {
		objects, err := store.List(ctx)
		require.NoError(t, err)
		for _, object := range objects {
			names = append(names, object.Name)
		}
		return names
	}

	x.store.collectBlobs(ctx, time.Now().Add(-blobGrace))
	assert.Subset(t, stored(), []string{replaced.Blob, kept.Blob, expired.Blob}, "their records may be on the way")
	x.store.collectBlobs(ctx, time.Now())
	assert.Equal(t, []string{kept.Blob}, stored())
	_, err = store.GetBytes(ctx, kept.Blob)
	require.NoError(t, err)
}
