package e2e

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft-mcp/weft/internal/proc"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

// limit lowers a resource limit of a running process, until lift. With RLIMIT_FSIZE at 0 it writes as on a full disk.
func limit(t *testing.T, p *testbed.Process, resource int, to uint64) (lift func()) {
	var old unix.Rlimit
	require.NoError(t, unix.Prlimit(p.PID(), resource, nil, &old))
	require.NoError(t, unix.Prlimit(p.PID(), resource, &unix.Rlimit{Cur: to, Max: old.Max}, nil))
	return func() {
		require.NoError(t, unix.Prlimit(p.PID(), resource, &unix.Rlimit{Cur: old.Max, Max: old.Max}, nil))
	}
}

// startFull is start for an edge that can write nothing until lift.
func (s *ownStore) startFull() (lift func()) {
	cmd := testbed.Command(s.t, testbed.EdgeProgram, append([]string{"--listen", "127.0.0.1:0"}, s.flags...)...)
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -S -f 0 && exec "$@"`, "sh"}, cmd.Args...)
	p := testbed.Start(s.t, cmd)
	s.Edge = &testbed.Edge{Process: p, URL: p.Await(proc.EdgeURL)}
	return limit(s.t, p, unix.RLIMIT_FSIZE, 0)
}

func (s *ownStore) readiness() string {
	reply := testbed.NewRaw(s.t, s.URL+"/readyz").Do(http.MethodGet, "")
	require.Equal(s.t, http.StatusOK, reply.Status)
	return reply.Body()
}

// awaitRecovery asks /readyz first, since the status may be a second old.
func (s *ownStore) awaitRecovery() {
	s.t.Helper()
	testbed.Eventually(s.t, "the edge is no longer degraded", func() bool { return s.readiness() == "ready\n" })
	awaitTrouble(s.t, s.Edge, "")
}

func TestStoreRecoversFromAFullDisk(t *testing.T) {
	t.Parallel()
	s := newOwnStore(t).start()
	fx := s.serve("wait", "echo")
	defer fx.stop()
	other := s.fabric.Edge()
	known, c := s.client().As(testbed.Legacy), taskClient(t, s.Edge)
	large := strings.Repeat("x", 300<<10)
	done := c.StartTask("fx__echo", `{"text":"done"}`)
	c.TaskText(done)
	small, big := c.StartTask("fx__wait", `{"text":"small"}`), c.StartTask("fx__wait", `{"text":"`+large+`"}`)
	running := known.Call("fx__read_wait", `{"text":"across"}`)

	lift := limit(t, s.Process, unix.RLIMIT_FSIZE, 0)
	fx.Release("small")
	fx.Release(large)
	s.Await("cannot store the outcome of a task yet")
	const complaint = "the store cannot use its disk (file too large)"
	for _, e := range []*testbed.Edge{s.Edge, other} {
		fresh := testbed.NewRaw(t, e.URL+"/mcp")
		refusal := fresh.Request("1", "initialize", initializeParams)
		assert.Equal(t, http.StatusServiceUnavailable, refusal.Status)
		assert.ErrorContains(t, refusal.Response().Err(), complaint)
		task := taskClient(t, e).Call("fx__echo", `{"text":"never"}`)
		assert.Equal(t, protocol.Unavailable, reasonOf(task))
		assert.Equal(t, "fx", fresh.As(testbed.Modern).Call("fx__name", `{}`).Text())
		assert.Equal(t, "fx", known.At(e.URL+"/mcp").Call("fx__name", `{}`).Text())
		assert.Equal(t, "done", taskClient(t, e).TaskText(done))
	}
	assert.Contains(t, s.readiness(), "degraded")
	assert.Contains(t, testbed.NewRaw(t, s.URL+"/metrics").Do(http.MethodGet, "").Body(), "weft_edge_store_ok 0")
	awaitTrouble(t, s.Edge, complaint)

	lift()
	freed := time.Now()
	assert.Equal(t, "fx finished small", c.TaskText(small))
	assert.True(t, c.TaskText(big) == "fx finished "+large)
	testbed.NewRaw(t, other.URL+"/mcp").As(testbed.Legacy)
	assert.Less(t, time.Since(freed), 10*time.Second)
	fx.Release("across")
	assert.Equal(t, "fx finished across", running.Text())
	s.awaitRecovery()
	assert.Len(t, fx.events, 3, "each call ran once")
	assert.NotContains(t, s.Output()+other.Output(), "lost the bus")
	s.assertSound()
}

func TestStoreRecoversFromALackOfDescriptors(t *testing.T) {
	t.Parallel()
	s := newOwnStore(t).start()
	fx := s.serve("wait")
	defer fx.stop()
	other := s.fabric.Edge() // The first can accept no connection meanwhile.
	fresh := testbed.NewRaw(t, other.URL+"/mcp")

	lift := limit(t, s.Process, unix.RLIMIT_NOFILE, 0)
	var refusal *testbed.Reply
	testbed.Eventually(t, "nats-server needs a new file", func() bool {
		refusal = fresh.Request("1", "initialize", `{"protocolVersion":"2025-11-25","clientInfo":{"name":"`+strings.Repeat("x", 60<<10)+`"}}`)
		return refusal.Status != http.StatusOK
	})
	assert.ErrorContains(t, refusal.Response().Err(), "too many open files")
	lift()
	s.awaitRecovery()
	fresh.As(testbed.Legacy)

	c := taskClient(t, other)
	id := c.StartTask("fx__wait", `{"text":"kept"}`)
	lift = limit(t, s.Process, unix.RLIMIT_NOFILE, 0)
	fx.Release("kept")
	other.Await("cannot store the outcome of a task yet")
	lift()
	s.awaitRecovery()
	assert.Equal(t, "fx finished kept", c.TaskText(id))
	s.assertSound()
}

func TestEdgeStopsAndStartsOnAFullDisk(t *testing.T) {
	t.Parallel()
	s := newOwnStore(t).start()
	fx := s.serve("wait")
	defer fx.stop()
	known := s.client().As(testbed.Legacy)
	id := taskClient(t, s.Edge).StartTask("fx__wait", `{"text":"kept"}`)
	limit(t, s.Process, unix.RLIMIT_FSIZE, 0)
	fx.Release("kept")
	s.Await("the store cannot use its disk")
	require.Zero(t, s.Stop(10*time.Second))

	lift := s.startFull()
	assert.Equal(t, "fx", s.client().As(testbed.Modern).Call("fx__name", `{}`).Text())
	assert.Equal(t, "fx", known.At(s.URL+"/mcp").Call("fx__name", `{}`).Text())
	awaitTrouble(t, s.Edge, "the store cannot use its disk")
	lift()
	s.awaitRecovery()
	assert.Equal(t, "fx finished kept", taskClient(t, s.Edge).TaskText(id))
	s.assertSound()
}

func TestResultOfAHostedServerDoesNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	s := newOwnStore(t, "--drain", "1s", "--servers", taskServers(t, "wait")).start()
	taskClient(t, s.Edge).StartTask("fx__wait", `{"text":"lost"}`)
	s.Await("started lost")
	limit(t, s.Process, unix.RLIMIT_FSIZE, 0)
	assert.Zero(t, s.Stop(16*time.Second), "the drain, and the 15 s that the manual asks for")
	assert.Contains(t, s.Output(), "stopping although the store does not work")
}

func TestFirstStartOnAFullDisk(t *testing.T) {
	t.Parallel()
	s := newOwnStore(t, "--mqtt-listen", "127.0.0.1:0")
	require.NoError(t, os.Remove(s.data))
	lift := s.startFull()
	defer s.serve("echo").stop()
	awaitTrouble(t, s.Edge, "the MQTT broker cannot use its disk")

	lift()
	s.awaitRecovery()
	c := taskClient(t, s.Edge)
	assert.Equal(t, "stored", c.TaskText(c.StartTask("fx__echo", `{"text":"stored"}`)))
	s.Await("bridging devices")
	lamps := site{url: s.URL + "/mcp", broker: s.Await(proc.BrokerURL), prefix: protocol.DefaultDevicePrefix}.in(t)
	lamps.device("first").Hello(deviceHello("lamp", "hall", readTool))
	lamps.awaitFleet("lamp", 1, 0)
}

func TestBrokerRecoversFromAFullDisk(t *testing.T) {
	t.Parallel()
	s, _ := embeddedSite(t)
	s = s.in(t)
	s.device("first").Hello(deviceHello("lamp", "hall", readTool))
	second := s.device("second")
	s.awaitFleet("lamp", 1, 0)

	lift := limit(t, s.bridge, unix.RLIMIT_FSIZE, 0)
	second.Publish(s.prefix+"/second/hello", 0, true, deviceHello("lamp", "porch", readTool))
	s.bridge.Await(`the store cannot use its disk.*MQTT broker`)
	assert.Contains(t, s.Text("lamp__read", args{"device": "first"}), "first")
	lift()
	s.bridge.Await(`the store works again.*MQTT broker`)
	s.device("third").Hello(deviceHello("lamp", "attic", readTool))
	s.awaitFleet("lamp", 3, 0)
	for _, id := range []string{"first", "second", "third"} {
		assert.Contains(t, s.Text("lamp__read", args{"device": id}), id)
	}
}

func TestFullDiskOfAnExternalBusIsReported(t *testing.T) {
	t.Parallel()
	node := testbed.NewNode(t, "")
	f := testbed.Join(t, node.URL())
	serveFixture(t, f, "fx")
	e := f.Edge()
	limit(t, node.Process, unix.RLIMIT_FSIZE, 0)
	fresh := testbed.NewRaw(t, e.URL+"/mcp")
	assert.Equal(t, http.StatusServiceUnavailable, fresh.Request("1", "initialize", initializeParams).Status)
	awaitTrouble(t, e, "the last write to KV_weft_sessions failed")
	assert.Equal(t, "fx", fresh.At(f.Edge().URL+"/mcp").As(testbed.Modern).Call("fx__name", `{}`).Text())
}
