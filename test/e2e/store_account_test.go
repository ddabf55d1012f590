package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

func limitedAccount(t *testing.T, limits string) *testbed.Fabric {
	node := testbed.NewNode(t, fmt.Sprintf("accounts {A {jetstream {%s}, users: [{user: u, password: p}]}}\nno_auth_user: u", limits))
	return testbed.Join(t, node.URL())
}

func refusedEdge(t *testing.T, f *testbed.Fabric, flags ...string) string {
	p := testbed.Run(t, testbed.EdgeProgram, append([]string{"--listen", "127.0.0.1:0", "--nats", f.NATS}, flags...)...)
	testbed.Receive(t, p.Exited())
	assert.NotZero(t, p.ExitCode())
	return p.Output()
}

func TestAccountThatRequiresMaxBytes(t *testing.T) {
	t.Parallel()
	f := limitedAccount(t, "max_bytes_required: true, max_file: 100MB, disk_max_stream_bytes: 50MB")
	assert.Contains(t, refusedEdge(t, f), "give each stream a size, as in --stream-size")
	assert.Contains(t, refusedEdge(t, f, "--stream-size", "60MiB"), "lower --stream-size")
	assert.Contains(t, refusedEdge(t, f, "--stream-size", "256"), "is not a size")

	defer serveTasks(t, f, "big").stop()
	c := taskClient(t, f.Edge("--stream-size", "8MiB"))
	assert.Len(t, c.TaskText(c.StartTask("fx__big", `{"count":100000}`)), 100_000)
	for info := range jetStreamOf(t, f).ListStreams(testbed.Context(t)).Info() {
		assert.EqualValues(t, 8<<20, info.Config.MaxBytes, info.Config.Name)
	}
}

func TestTaskThatAFullStreamRefusesIsSaidNotToRun(t *testing.T) {
	t.Parallel()
	f := limitedAccount(t, "max_bytes_required: true")
	defer serveTasks(t, f, "echo").stop()
	c := taskClient(t, f.Edge("--stream-size", "1MiB"))
	arguments := `{"text":"` + strings.Repeat("x", 60_000) + `"}`
	result := c.Call("fx__echo", arguments).Result()
	for result.Text("taskId") != "" {
		result = c.Call("fx__echo", arguments).Result()
	}
	assert.EqualValues(t, protocol.Unavailable, result.Object("_meta").Text(protocol.MetaReason))
	assert.Contains(t, string(result), "maximum bytes exceeded")
}

func TestAccountWithTooFewStreams(t *testing.T) {
	t.Parallel()
	const advice = "a fabric needs 11 streams"
	assert.Contains(t, refusedEdge(t, limitedAccount(t, "max_streams: 3")), advice)

	f := limitedAccount(t, "max_streams: 5")
	defer serveTasks(t, f, "name").stop()
	e := f.Edge()
	assert.Contains(t, taskClient(t, e).Call("fx__name", `{}`).Body(), advice)
	awaitTrouble(t, e, advice)
}

func TestOperatorsSettingsOfStreamsStay(t *testing.T) {
	t.Parallel()
	f := testbed.Join(t, testbed.NewCluster(t).URL())
	js, ctx := jetStreamOf(t, f), testbed.Context(t)
	_, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{
		Bucket: "weft_sessions", Description: "made by hand", MaxBytes: 5 << 20, Placement: &jetstream.Placement{Cluster: "test"},
	})
	require.NoError(t, err)
	_, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "weft_states", Metadata: map[string]string{"weft_wants_replicas": "3"}})
	require.NoError(t, err)
	e := f.Edge()
	testbed.NewRaw(t, e.URL+"/mcp").As(testbed.Legacy).Do("DELETE", "")
	configOf := func(stream string) jetstream.StreamConfig {
		info, err := streamInfo(t, f.NATS, stream)
		require.NoError(t, err)
		return info.Config
	}
	sessions := configOf("KV_weft_sessions")
	assert.Equal(t, []any{"made by hand", int64(5 << 20), 1, true}, []any{sessions.Description, sessions.MaxBytes, sessions.Replicas, sessions.AllowMsgTTL})
	assert.NotNil(t, sessions.Placement)
	assert.Equal(t, 3, configOf("KV_weft_states").Replicas, "Weft made it while nodes were missing")

	pins := configOf("KV_weft_pins")
	pins.MaxBytes, pins.Replicas, pins.Compression = 7<<20, 1, jetstream.S2Compression
	_, err = js.UpdateStream(ctx, pins)
	require.NoError(t, err)
	pins = configOf("KV_weft_pins")
	f.Edge("--stream-size", "1MiB")
	assert.Equal(t, pins, configOf("KV_weft_pins"))
	assert.Equal(t, sessions, configOf("KV_weft_sessions"))
}
