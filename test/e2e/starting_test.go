package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/internal/edge/admin/api"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/fixture"
	"github.com/weft-mcp/weft/test/testbed"
)

func TestACallWaitsForAServiceThatHasNotListedYet(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		startSeconds, path string
		ask                func(testbed.Raw) string
	}{
		"a tool": {"1", "/mcp", func(c testbed.Raw) string { return c.Call("slow__name", `{}`).Text() }},
		"a tool by invoke_tool": {"1", "/mcp?compress=search", func(c testbed.Raw) string {
			return c.Call("invoke_tool", `{"tool":"slow__name"}`).Text()
		}},
		"a tool at its service's endpoint": {"3", "/services/slow/mcp", func(c testbed.Raw) string { return c.Call("name", `{}`).Text() }},
		"a resource": {"1", "/mcp", func(c testbed.Raw) string {
			return c.Request("1", protocol.MethodReadResource, `{"uri":"`+fixture.NoteURI+`"}`).Body()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := testbed.NewFabric(t)
			e := f.Edge()
			testbed.Run(t, testbed.WorkerProgram, "--nats", f.NATS, "--name", "slow", "--",
				"sh", "-c", `[ -e "$0" ] || sleep "$1"; touch "$0"; exec "$2" --name "a late server"`,
				t.TempDir()+"/started", test.startSeconds, testbed.Program(t, testbed.FixtureProgram))
			testbed.Eventually(t, "the service beats", func() bool {
				var status api.Status
				adminGet(t, e.URL+"/admin/status", &status)
				return len(status.Services) > 0
			})
			assert.Contains(t, test.ask(testbed.NewRaw(t, e.URL+test.path).As(testbed.Modern)), "a late server")
		})
	}
}

// slowToStart returns an entry whose server starts that many seconds late, the first time.
func slowToStart(t *testing.T, seconds string) args {
	return args{"command": "sh", "args": []string{
		"-c", `[ -e "$0" ] || sleep "$1"; touch "$0"; exec "$2"`, t.TempDir() + "/started", seconds, testbed.Program(t, testbed.FixtureProgram),
	}}
}

func TestAListWaitsForServersThatAreStarting(t *testing.T) {
	t.Parallel()
	e, _ := hostAll(t, args{"a": slowToStart(t, "3"), "b": slowToStart(t, "4"), "broken": args{"command": "false"}}, "--start-wait", "1m")
	for name, list := range map[string]func(testbed.Raw) string{
		"tools":   func(c testbed.Raw) string { return c.As(testbed.Legacy).Request("1", "tools/list", "").Body() },
		"prompts": func(c testbed.Raw) string { return c.As(testbed.Modern).Request("1", "prompts/list", "").Body() },
		"compressed": func(c testbed.Raw) string {
			return c.At(e.URL+"/mcp?compress=search").As(testbed.Modern).Call("list_tools", "{}").Text()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			assert.Regexp(t, `(?s)a__.*b__`, list(testbed.NewRaw(t, e.URL+"/mcp")))
		})
	}
}

func TestAServerThatHangsAtItsStartIsSaidToBeStarting(t *testing.T) {
	t.Parallel()
	e, _ := hostAll(t, args{"hung": quirky(t, nil, "-awaits", t.TempDir()+"/never"), "fine": quirky(t, nil)}, "--start-wait", "2s")
	e.Await("msg=serving service=fine ")
	c := testbed.NewRaw(t, e.URL+"/mcp").As(testbed.Modern)
	testbed.Eventually(t, "the list comes without it", func() bool { return listedTool(c, "fine__name") != nil })
	assert.Contains(t, said(c.Call("hung__name", "{}")), "its server is still starting; the call did not run")
}
