package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

func TestTasksOfALegacyServerInAServersFile(t *testing.T) {
	t.Parallel()
	e, _ := hostAll(t, args{"old": quirky(t, args{"protocol": "legacy", "tasks": args{"elicit": "optional", "name": "required", "ecoh": "never"}})})
	clientOf(t, e, "old", testbed.Modern, nil).AwaitTool("elicit")
	testbed.Eventually(t, "the log names the unknown tool", func() bool { return strings.Contains(e.Output(), "tools=[ecoh]") })
	c := taskClient(t, e)
	id := c.StartTask("old__elicit", `{}`)
	answerTask(c, id, openQuestion(c, id), "Ada")
	assert.Equal(t, "hello Ada", c.TaskText(id))
	assert.Equal(t, protocol.CodeMissingCapability, testbed.NewRaw(t, e.URL+"/mcp").As(testbed.Legacy).Call("old__name", `{}`).Response().ErrorCode())

	bad := testbed.File(t, "mcp.json", serversJSON(t, args{"old": quirky(t, args{"tasks": args{"elicit": "always"}})}))
	testbed.Run(t, testbed.WorkerProgram, "--nats", testbed.NewFabric(t).NATS, "--servers", bad).Await("must be optional, required or never")
}

func TestOnlyNamedToolsWaitAsTasksForASleepingDevice(t *testing.T) {
	t.Parallel()
	s, _ := embeddedSite(t, "--mqtt-queue", "valve__set")
	s = s.in(t)
	hello := deviceHello("valve", "cellar", readTool, setTool)
	device := s.device("v1").Hello(hello)
	s.awaitFleet("valve", 1, 0)
	device.Flash(testbed.Silent).Say("bye", "")
	s.awaitFleet("valve", 0, 1)

	c := testbed.NewTaskClient(t, s.url)
	assert.Equal(t, string(protocol.Unavailable), c.Call("valve__read", `{}`).Result().Object("_meta").Text(protocol.MetaReason))
	cancelled, waits := c.StartTask("valve__set", `{"to":1}`), c.StartTask("valve__set", `{"to":2}`)
	c.Task(protocol.MethodCancelTask, cancelled).Result()
	assert.Contains(t, c.AwaitTask(waits, "working").Text("statusMessage"), "waiting for valve")
	device.Flash(testbed.Echo).Hello(hello)
	c.AwaitTask(waits, "completed")
	if commands := device.Received(protocol.MethodCallTool); assert.Len(t, commands, 1) {
		assert.JSONEq(t, `{"to":2}`, string(commands[0].Params.Get("arguments")))
	}
}

func TestTasksForSleepingDevicesAreNotProbedOneByOne(t *testing.T) {
	t.Parallel()
	s, f := embeddedSite(t, "--mqtt-queue", "valve__set")
	s = s.in(t)
	hello := deviceHello("valve", "cellar", setTool)
	sleeper, riser := s.device("sleeper").Flash(testbed.Silent).Hello(hello), s.device("riser").Flash(testbed.Silent).Hello(hello)
	sleeper.Say("bye", "")
	riser.Say("bye", "")
	s.awaitFleet("valve", 0, 2)

	nc, err := nats.Connect(f.NATS)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	var probes, passes atomic.Int32
	_, err = nc.Subscribe("weft.*.valve.>", func(msg *nats.Msg) {
		probes.Add(int32(bytes.Count(msg.Data, []byte(bus.MethodReady))))
		passes.Add(int32(bytes.Count(msg.Data, []byte(bus.MethodAwake))))
	})
	require.NoError(t, errors.Join(err, nc.Flush()))

	const tasks = 20
	c := testbed.NewTaskClient(t, s.url)
	for range tasks - 1 {
		c.StartTask("valve__set", `{"device":"sleeper","to":1}`)
	}
	last := c.StartTask("valve__set", `{"device":"riser","to":2}`)
	enough := passes.Load() + 3
	testbed.Eventually(t, "the edge has gone over the queue", func() bool { return passes.Load() >= enough })
	riser.Flash(testbed.Echo).Hello(hello)
	c.AwaitTask(last, "completed")
	assert.LessOrEqual(t, probes.Load(), int32(3*tasks), "one as it is made and one as it joins the line, with room for a retry")
	assert.Empty(t, sleeper.Received(protocol.MethodCallTool))
}

// taskServer runs its one tool only as a task of its own, in one era. The modern task asks for a name, unless it has one. Ids count from 1.
func taskServer(t *testing.T, name string, era protocol.Era, cancels *atomic.Int32) string {
	var mu sync.Mutex
	var answers []string
	const cancelled = "\x00" // in place of an answer
	serve := func(request *protocol.Message) (string, error) {
		mu.Lock()
		defer mu.Unlock()
		var n int
		_, _ = fmt.Sscan(request.Params.Text("taskId"), &n)
		switch method := request.Method; {
		case method == "tools/list":
			return `{"tools":[{"name":"job","inputSchema":{"type":"object"},"execution":{"taskSupport":"required"}}]}`, nil
		case method == protocol.MethodCallTool && request.Params.Get("task") != nil:
			return `{"task":{"taskId":"1","status":"working"}}`, nil
		case method == "tasks/result":
			return string(protocol.ToolText(name)), nil
		case method == protocol.MethodCallTool && protocol.HasTasks(request.Meta().Object(protocol.MetaCapabilities)):
			answers = append(answers, request.Params.Object("arguments").Text("name"))
			return fmt.Sprintf(`{"resultType":"task","taskId":"%d","status":"working"}`, len(answers)), nil
		case method == protocol.MethodCallTool:
			return "", protocol.ErrNeedsTasks
		case n < 1 || n > len(answers):
			return "", protocol.Errorf(protocol.CodeMethodNotFound, "unknown")
		case method == protocol.MethodUpdateTask:
			answers[n-1] = request.Params.Object("inputResponses").Object("who").Object("content").Text("name")
			return `{}`, nil
		case method == protocol.MethodCancelTask:
			cancels.Add(1)
			answers[n-1] = cancelled
			return `{}`, nil
		case answers[n-1] == cancelled:
			return `{"status":"cancelled"}`, nil
		case answers[n-1] == "":
			return `{"status":"input_required","inputRequests":{"who":{"method":"elicitation/create","params":` +
				`{"message":"Who?","requestedSchema":{"type":"object","properties":{"name":{"type":"string"}}}}}}}`, nil
		}
		return `{"status":"completed","result":` + string(protocol.ToolText(name+" greets "+answers[n-1])) + `}`, nil
	}
	return rawServer(t, era, `{"tools":{}}`, serve)
}

func TestServersKeepTheirOwnTasks(t *testing.T) {
	t.Parallel()
	f := testbed.NewFabric(t)
	var cancels atomic.Int32
	for _, name := range []string{"a", "b"} {
		f.Worker("--name", "own", "--protocol", "modern", "--url", taskServer(t, name, protocol.Modern, &cancels))
	}
	f.Worker("--name", "old", "--protocol", "legacy", "--url", taskServer(t, "old", protocol.Legacy, &cancels))
	url := testbed.RoundRobin(t, f.Edge(), f.Edge()) + "/mcp"

	c, instances := testbed.NewTaskClient(t, url), map[byte]bool{}
	testbed.Eventually(t, "both instances have had a task", func() bool {
		id, name := c.StartTask("own__job", `{}`), fmt.Sprint("user", len(instances))
		answerTask(c, id, openQuestion(c, id), name)
		text := c.TaskText(id)
		assert.Regexp(t, "^[ab] greets "+name+"$", text)
		instances[text[0]] = true
		return len(instances) == 2
	})
	for _, revision := range []string{testbed.Legacy, testbed.Modern} {
		plain := testbed.Connect(t, url, revision, answering("Ada"))
		assert.Regexp(t, "^[ab] greets Ada to Who", plain.Text("own__job", nil))
		assert.Equal(t, "old", plain.Text("old__job", nil))
	}
}

func TestAServersOwnTaskKeepsItsResultOrIsCancelledAtTheLimit(t *testing.T) {
	t.Parallel()
	f := testbed.NewFabric(t)
	var cancels atomic.Int32
	f.Worker("--name", "own", "--protocol", "modern", "--url", taskServer(t, "a", protocol.Modern, &cancels))
	c := taskClient(t, f.Edge("--task-limit", "1s"))
	done := c.StartTask("own__job", `{"name":"Ada"}`)
	abandoned := c.StartTask("own__job", `{}`)
	testbed.Eventually(t, "the server is told, with no client asking", func() bool { return cancels.Load() == 1 })
	assert.Equal(t, protocol.Timeout, failureReason(c.AwaitTask(abandoned, "failed")))
	assert.Equal(t, "a greets Ada", c.TaskText(done))
	assert.EqualValues(t, 1, cancels.Load())
}

func TestACancelReachesAServersOwnTask(t *testing.T) {
	t.Parallel()
	f := testbed.NewFabric(t)
	var cancels atomic.Int32
	w := f.Worker("--name", "own", "--protocol", "modern", "--url", taskServer(t, "a", protocol.Modern, &cancels))
	c := testbed.NewTaskClient(t, testbed.RoundRobin(t, f.Edge(), f.Edge())+"/mcp")
	id := c.StartTask("own__job", `{}`)
	c.Task(protocol.MethodCancelTask, id).Result()
	assert.EqualValues(t, 1, cancels.Load())
	c.AwaitTask(id, "cancelled")
	w.Kill()
	c.AwaitTask(id, "cancelled")
}

func TestALegacyTaskIsAPlainCallWhereServicesAreMerged(t *testing.T) {
	t.Parallel()
	var lists atomic.Int32
	server := rawServer(t, protocol.Legacy, `{"tools":{},"tasks":{"requests":{"tools":{"call":{}}}}}`, func(request *protocol.Message) (string, error) {
		const tool = `{"name":%q,"inputSchema":{"type":"object"},"execution":{"taskSupport":%[1]q}}`
		switch {
		case request.Method == "tools/list" && lists.Add(1) == 1: // as if for another client
			return fmt.Sprintf(`{"tools":[`+tool+`]}`, "optional"), nil
		case request.Method == "tools/list":
			return `{"tools":[` + fmt.Sprintf(tool, "optional") + "," + fmt.Sprintf(tool, "required") + `]}`, nil
		case request.Get("task") != nil:
			return `{"task":{"taskId":"1","status":"working"}}`, nil
		case request.Method == "tasks/result" || request.Text("name") == "optional":
			return string(protocol.ToolText("done")), nil
		}
		return "", protocol.Errorf(protocol.CodeMethodNotFound, "it needs a task")
	})
	f := testbed.NewFabric(t)
	f.Worker("--name", "old", "--protocol", "legacy", "--isolation", "session", "--url", server)
	url := f.Edge().URL
	asTask := func(c testbed.Raw, params string) *testbed.Reply {
		return c.Request("1", protocol.MethodCallTool, `{"task":{"ttl":60000},`+params+`}`)
	}
	merged, compressed := testbed.NewRaw(t, url+"/mcp").As(testbed.Legacy), testbed.NewRaw(t, url+"/mcp?compress=max").As(testbed.Legacy)
	for _, tool := range []string{"old__optional", "old__required"} {
		assert.Equal(t, "done", said(asTask(merged, `"name":"`+tool+`"`)))
		assert.Equal(t, "done", said(asTask(compressed, `"name":"invoke_tool","arguments":{"tool":"`+tool+`"}`)))
		assert.NotContains(t, string(listedTool(merged, tool)), "taskSupport")
	}
	own := testbed.NewRaw(t, url+"/services/old/mcp").As(testbed.Legacy)
	assert.Equal(t, "1", asTask(own, `"name":"required"`).Result().Object("task").Text("taskId"))
	assert.Equal(t, "done", said(own.Request("1", "tasks/result", `{"taskId":"1"}`)))
}
