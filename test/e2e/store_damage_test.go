package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

// ownStore is an edge with an embedded bus, which can come back with the same store and bus address.
type ownStore struct {
	*testbed.Edge
	t      *testing.T
	fabric *testbed.Fabric
	data   string
	flags  []string
}

func newOwnStore(t *testing.T, flags ...string) *ownStore {
	address, data := testbed.Address(t), t.TempDir()
	return &ownStore{t: t, data: data, fabric: testbed.Join(t, "nats://"+address), flags: append([]string{"--bus-listen", address, "--data", data}, flags...)}
}

func (s *ownStore) start() *ownStore {
	s.Edge = testbed.StartEdge(s.t, s.flags...)
	return s
}

func (s *ownStore) client() testbed.Raw { return testbed.NewRaw(s.t, s.URL+"/mcp") }

// serve is serveTasks, and waits until the edge can call it.
func (s *ownStore) serve(tools ...string) *recorded {
	fx := serveTasks(s.t, s.fabric, tools...)
	testbed.Eventually(s.t, "a call is served", func() bool {
		return strings.Contains(s.client().As(testbed.Modern).Call("fx__echo", `{"text":"is up"}`).Body(), `"is up"`)
	})
	return fx
}

// awaitTrouble waits until weft status fails with that text or, if that is empty, succeeds.
func awaitTrouble(t *testing.T, e *testbed.Edge, text string) {
	t.Helper()
	weft := newCLI(t, e.URL).as(testbed.AdminToken)
	testbed.Eventually(t, "weft status says "+text, func() bool {
		r := weft.run("status")
		return strings.Contains(r.err, text) && (r.status == 0) == (text == "")
	})
}

func (s *ownStore) folder(stream string) string {
	return filepath.Join(s.data, "jetstream", "$G", "streams", stream)
}

func (s *ownStore) block(stream string, n int) string {
	return filepath.Join(s.folder(stream), "msgs", fmt.Sprint(n, ".blk"))
}

func (s *ownStore) assertSound() {
	s.t.Helper()
	assert.NotContains(s.t, s.Output(), "damaged")
	assert.NotContains(s.t, newCLI(s.t, s.URL).run("status").err, "store")
}

func (s *ownStore) assertDamaged(finding string) {
	s.t.Helper()
	s.Await(`msg="the store was damaged"`)
	newCLI(s.t, s.URL).fails(1, "the store was damaged: "+finding, "status")
}

// awaitLedger returns when a stream's ledger has the newest write, which only a durable write waits for.
func (s *ownStore) awaitLedger(stream string) {
	conn := joinBus(s.t, s.fabric)
	info, err := streamInfo(s.t, s.fabric.NATS, stream)
	require.NoError(s.t, err)
	reply, err := conn.NATS.RequestWithContext(testbed.Context(s.t), "weft.store."+kv.VerbSync, fmt.Append(nil, stream, " ", info.State.LastSeq))
	require.NoError(s.t, err)
	require.Empty(s.t, string(reply.Data))
}

func editFile(t *testing.T, path string, edit func([]byte) []byte) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, edit(data), 0o600))
}

func firstHalf(data []byte) []byte { return data[:len(data)/2] }
func zeroes(data []byte) []byte    { return make([]byte, len(data)) }

func flipMiddle(data []byte) []byte {
	data[len(data)/2] ^= 0xff
	return data
}

func TestDamagedStoreIsReported(t *testing.T) {
	t.Parallel()
	const tasks, objects = "KV_weft_tasks", "OBJ_weft_task_data"
	// The original has two blocks of tasks, and its index from a clean stop is current for the objects.
	original := newOwnStore(t).start()
	fx := original.serve("big")
	results := map[string]int{}
	run := func(size int) {
		c := taskClient(t, original.Edge)
		id := c.StartTask("fx__big", fmt.Sprintf(`{"count":%d}`, size))
		results[id] = len(c.TaskText(id))
	}
	run(1 << 20)
	require.Zero(t, original.Stop(testbed.Patience))
	original.start().assertSound()
	for range 80 {
		run(60 << 10)
	}
	fx.stop()
	original.Kill()
	require.FileExists(t, original.block(tasks, 2))

	for name, test := range map[string]struct {
		damage  func(s *ownStore)
		finding string
	}{
		"none":              {func(*ownStore) {}, ""},
		"flipped settings":  {func(s *ownStore) { editFile(s.t, filepath.Join(s.folder(tasks), "meta.inf"), flipMiddle) }, ""},
		"truncated end":     {func(s *ownStore) { editFile(s.t, s.block(tasks, 2), firstHalf) }, tasks + " has lost"},
		"truncated middle":  {func(s *ownStore) { editFile(s.t, s.block(tasks, 1), firstHalf) }, tasks + " has lost"},
		"zeroed":            {func(s *ownStore) { editFile(s.t, s.block(tasks, 1), zeroes) }, tasks + " has lost"},
		"flipped":           {func(s *ownStore) { editFile(s.t, s.block(tasks, 1), flipMiddle) }, tasks + " has lost"},
		"flipped in object": {func(s *ownStore) { editFile(s.t, s.block(objects, 1), flipMiddle) }, objects + " has lost 1 of"},
		"deleted block":     {func(s *ownStore) { require.NoError(s.t, os.Remove(s.block(tasks, 1))) }, tasks + " has lost"},
		"deleted stream":    {func(s *ownStore) { require.NoError(s.t, os.RemoveAll(s.folder(tasks))) }, tasks + " has lost 81 of"},
		"unreadable block": {func(s *ownStore) {
			require.NoError(s.t, os.Remove(s.block(tasks, 1)))
			require.NoError(s.t, os.Mkdir(s.block(tasks, 1), 0o700))
		}, tasks + " has lost"},
		"truncated with its ledger": {func(s *ownStore) {
			editFile(s.t, s.block(tasks, 2), firstHalf)
			editFile(s.t, filepath.Join(s.data, "ledger", tasks), firstHalf)
		}, tasks + " has lost its newest records"},
		"zeroed ledger": {func(s *ownStore) { editFile(s.t, filepath.Join(s.data, "ledger", tasks), zeroes) }, tasks + " has a damaged ledger"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newOwnStore(t)
			require.NoError(t, os.CopyFS(s.data, os.DirFS(original.data)))
			test.damage(s)
			c := taskClient(t, s.start().Edge)
			if test.finding == "" {
				s.assertSound()
				for id, size := range results {
					assert.Len(t, c.TaskText(id), size)
				}
			} else {
				s.assertDamaged(test.finding)
			}
			id := c.StartTask("fx__big", `{"count":1}`)
			s.Kill()
			s.start().assertSound()
			assert.NotContains(t, s.Output(), "made again")
			taskClient(t, s.Edge).AwaitTask(id, "working")
		})
	}
}

func TestDamageRevivesNoSessionAndNoTask(t *testing.T) {
	t.Parallel()
	s := newOwnStore(t).start()
	fx := s.serve("wait")
	kept, ended := s.client().As(testbed.Legacy), s.client().As(testbed.Legacy)
	fx.stop()
	c := taskClient(t, s.Edge)
	awaitTrouble(t, s.Edge, "down: fx")
	id := c.StartTask("fx__wait", `{"text":"once"}`)
	before := map[string]int64{}
	for _, stream := range []string{"KV_weft_sessions", "KV_weft_tasks", "KV_weft_task_index"} {
		info, err := os.Stat(s.block(stream, 1))
		require.NoError(t, err)
		before[stream] = info.Size()
	}
	require.Equal(t, http.StatusNoContent, ended.Do(http.MethodDelete, "").Status)
	s.awaitLedger("KV_weft_sessions")
	fx = s.serve("wait")
	fx.Release("once")
	assert.Equal(t, "fx finished once", c.TaskText(id))
	fx.stop()
	s.Kill()
	for stream, size := range before {
		require.NoError(t, os.Truncate(s.block(stream, 1), size))
	}

	s.start().assertDamaged("KV_weft_sessions has lost 1 of its records")
	assert.Equal(t, http.StatusNotFound, ended.At(s.URL+"/mcp").Request("1", "ping", "").Status)
	assert.Equal(t, http.StatusOK, kept.At(s.URL+"/mcp").Request("1", "ping", "").Status)
	assert.Contains(t, newCLI(t, s.URL).run("status").err, "KV_weft_tasks has lost 1 of its records")
	c = taskClient(t, s.Edge)
	assert.ErrorContains(t, c.Task(protocol.MethodGetTask, id).Response().Err(), "no such task")
	fx = s.serve("wait")
	defer fx.stop()
	fx.Release("later")
	assert.Equal(t, "fx finished later", c.TaskText(c.StartTask("fx__wait", `{"text":"later"}`)))
	assert.Equal(t, "started later", <-fx.events)
	assert.Empty(t, fx.events)
}

func TestKillsAndExpiryAreNoDamage(t *testing.T) {
	t.Parallel()
	s := newOwnStore(t).start()
	conn := joinBus(t, s.fabric)
	bucket, err := kv.New(conn, "churn", 0)
	require.NoError(t, err)
	brief, err := kv.New(conn, "brief", time.Second)
	require.NoError(t, err)
	value := bytes.Repeat([]byte("x"), 50<<10) // Blocks fill, and are compacted and removed.
	for round := range 3 {
		ctx := testbed.Context(t)
		_, err = brief.Put(ctx, "key", value)
		require.NoError(t, err)
		for n := range 200 {
			key := fmt.Sprint(round, "-", n)
			_, err := bucket.Put(ctx, fmt.Sprint("reused", n%7), value)
			require.NoError(t, err)
			_, err = bucket.WriteFor(ctx, key, value[:100], 0, time.Duration(n%2)*time.Hour)
			require.NoError(t, err)
			if n%3 == 0 {
				bucket.Drop(key)
			}
		}
		if round == 1 {
			testbed.Eventually(t, "records have expired", func() bool {
				_, err := bucket.Read(ctx, "1-198")
				return err != nil
			})
		}
		s.Kill()
		s.start().assertSound()
		entry, err := bucket.Read(ctx, fmt.Sprint(round, "-199"))
		require.NoError(t, err)
		assert.Len(t, entry.Value, 100)
	}
}

func TestLedgerIsMadeAnewWhenItIsLong(t *testing.T) {
	t.Parallel()
	s := newOwnStore(t).start()
	conn := joinBus(t, s.fabric)
	bucket, err := kv.New(conn, "many", 0, kv.Durable)
	require.NoError(t, err)
	_, err = bucket.Put(testbed.Context(t), "first", []byte("kept"))
	require.NoError(t, err)
	path := filepath.Join(s.data, "ledger", "KV_weft_many")
	const keys = 10_000
	for longest := int64(0); ; {
		for n := range keys {
			require.NoError(t, conn.NATS.Publish(fmt.Sprint("$KV.weft_many.", n), []byte("x")))
		}
		revision, err := bucket.Put(testbed.Context(t), "last", []byte("x"))
		require.NoError(t, err)
		require.Less(t, revision, uint64(100*keys), "the ledger only grows")
		info, err := os.Stat(path)
		require.NoError(t, err)
		if info.Size() < longest {
			break
		}
		longest = info.Size()
	}
	s.Kill()
	s.start().assertSound()
	info, err := streamInfo(t, s.fabric.NATS, "KV_weft_many")
	require.NoError(t, err)
	assert.EqualValues(t, keys+2, info.State.Msgs)
}

func TestStoreOfAConfiguredBus(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{
		"an account":   `accounts {A {jetstream: true, users: [{user: u, password: p}]}}` + "\nno_auth_user: u",
		"a name":       "server_name: mine",
		"encrypted":    `jetstream {key: "0123456789abcdef0123456789abcdef"}`,
		"few subjects": `authorization {users: [{user: u, password: p, permissions: {subscribe: ["weft.>", "_INBOX.>"]}}]}` + "\nno_auth_user: u",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newOwnStore(t, "--bus-config", testbed.File(t, "nats.conf", settings), "--servers", taskServers(t, "echo")).start()
			id := taskClient(t, s.Edge).StartTask("fx__echo", `{"text":"kept"}`)
			taskClient(t, s.Edge).TaskText(id)
			s.Kill()
			s.start().assertSound()
			assert.Equal(t, "kept", taskClient(t, s.Edge).TaskText(id))
		})
	}
}

func TestSecondFabricOnAnEmbeddedBusHasTasks(t *testing.T) {
	t.Parallel()
	c := taskClient(t, newOwnStore(t).start().fabric.Edge("--fabric", "second", "--servers", taskServers(t, "echo")))
	assert.Equal(t, "stored", c.TaskText(c.StartTask("fx__echo", `{"text":"stored"}`)))
}

// taskServers returns a servers file with a fixture named "fx", of which one tool becomes a task at once.
func taskServers(t *testing.T, tool string) string {
	return testbed.File(t, "mcp.json", fmt.Sprintf(`{"mcpServers": {"fx": {"command": %q, "tasks": {%q: "optional"}}}}`, testbed.Program(t, testbed.FixtureProgram), tool))
}

func TestEdgesOfAnEmbeddedBusWaitForItsSync(t *testing.T) {
	t.Parallel()
	s := newOwnStore(t).start()
	defer s.serve("big").stop()
	spy := joinBus(t, s.fabric).NATS
	syncs, err := spy.SubscribeSync("weft.store." + kv.VerbSync)
	require.NoError(t, err)
	require.NoError(t, spy.Flush())
	e := s.fabric.Edge()
	testbed.NewRaw(t, e.URL+"/mcp").As(testbed.Legacy).Call("fx__name", `{}`).Text()
	c := taskClient(t, e)
	c.TaskText(c.StartTask("fx__big", `{"count":100000}`))

	synced := map[string]bool{}
	for len(synced) < 3 {
		msg, err := syncs.NextMsgWithContext(testbed.Context(t))
		require.NoError(t, err)
		synced[strings.Fields(string(msg.Data))[0]] = true
	}
	assert.Equal(t, map[string]bool{"KV_weft_task_index": true, "KV_weft_tasks": true, "OBJ_weft_task_data": true}, synced)
}
