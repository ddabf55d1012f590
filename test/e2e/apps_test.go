package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

const appPage = "ui://app/page.html"

// appServer has a page, which it may list, and the tools "show", "refresh" and "only_<name>". Results and pages say its name.
// A modern one offers its app only to a client with the extension.
func appServer(t *testing.T, name string, era protocol.Era, listsPage bool) string {
	tool := func(name, ui string) string {
		return fmt.Sprintf(`{"name":%q,"inputSchema":{"type":"object","properties":{"zone":{"type":"string","x-mcp-header":"Zone"}}},"_meta":{"ui":%s}}`, name, ui)
	}
	return rawServer(t, era, `{"tools":{},"resources":{}}`, func(request *protocol.Message) (string, error) {
		switch request.Method {
		case "tools/list":
			if era == protocol.Modern && !strings.Contains(string(request.Meta()), protocol.ExtensionApps) {
				return `{"tools":[{"name":"show","inputSchema":{"type":"object"}}]}`, nil
			}
			return `{"tools":[` + tool("show", `{"resourceUri":"`+appPage+`"}`) + "," + tool("refresh", `{"visibility":["app"]}`) + "," +
				tool("only_"+name, `{"visibility":["app"]}`) + `]}`, nil
		case "resources/list":
			if listsPage {
				return `{"resources":[{"name":"page","uri":"` + appPage + `"}]}`, nil
			}
			return `{"resources":[]}`, nil
		case protocol.MethodReadResource:
			uri := request.Text("uri")
			return fmt.Sprintf(`{"contents":[{"uri":%q,"text":"%s has %[1]s"}]}`, uri, name), nil
		case protocol.MethodCallTool:
			return string(protocol.ToolText(name+" ran "+request.Text("name")).WithMeta("ui", []byte(`{"resourceUri":"ui://made/now"}`))), nil
		}
		return "", protocol.Errorf(protocol.CodeMethodNotFound, "unknown")
	})
}

// said returns the text of a tool's result or of a resource, or the message of an error.
func said(reply *testbed.Reply) string {
	response := reply.Response()
	for _, key := range []string{"content", "contents"} {
		for content := range protocol.Elements(response.Get(key)) {
			return protocol.Object(content).Text("text")
		}
	}
	return response.Error.Text("message")
}

func readURI(c testbed.Raw, uri string) string {
	return said(c.Request("1", protocol.MethodReadResource, `{"uri":"`+uri+`"}`))
}

// listedTool returns a tool's definition, or nil.
func listedTool(c testbed.Raw, name string) protocol.Object {
	for tool := range protocol.Elements(c.Request("1", "tools/list", "").Result().Get("tools")) {
		if protocol.Object(tool).Text("name") == name {
			return tool
		}
	}
	return nil
}

func pageOf(object protocol.Object) string {
	return object.Object("_meta").Object("ui").Text("resourceUri")
}

func TestAppsWorkWhereServicesAreMerged(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, `
auth: {keys: [{user: ann, key: a, roles: all}, {user: bob, key: b, roles: some}]}
roles: {all: {allow: '*'}, some: {allow: '*', deny: ['two__ui://*', one__only_one]}}
views: {one: {services: one}}`)
	g.Worker("--name", "one", "--isolation", "shared", "--url", appServer(t, "one", protocol.Legacy, true))
	first, second := g.edge(), g.edge()
	early := pageOf(listedTool(bearing(t, first.URL+"/mcp", "a").As(testbed.Legacy), "one__show"))
	g.Worker("--name", "two", "--isolation", "user", "--url", appServer(t, "two", protocol.Legacy, false))

	testbed.EachEra(t, func(t *testing.T, revision string) {
		ann, elsewhere := bearing(t, first.URL+"/mcp", "a").As(revision), bearing(t, second.URL+"/mcp", "a").As(revision)
		for _, c := range []testbed.Raw{ann, elsewhere} {
			testbed.Eventually(t, "both are listed", func() bool { return listedTool(c, "two__show") != nil })
		}
		for _, name := range []string{"one", "two"} {
			page := pageOf(listedTool(ann, name+"__show"))
			require.True(t, protocol.IsPage(page), page)
			assert.Equal(t, name+" has "+appPage, readURI(elsewhere, page))
			assert.Contains(t, elsewhere.Request("1", protocol.MethodReadResource, `{"uri":"`+page+`"}`).Body(), `"uri":"`+page+`"`)
			assert.Equal(t, name+" has ui://made/now", readURI(elsewhere, pageOf(ann.Call(name+"__show", "{}").Result())))
			assert.Equal(t, name+" ran only_"+name, said(elsewhere.Call("only_"+name, `{"zone":"a page sends no header"}`)))
		}
		assert.Equal(t, "one has "+appPage, readURI(ann, early), "an address outlasts the arrival of another with the same")
		assert.Equal(t, []string{early}, listed(ann, protocol.Resources))
		assert.Contains(t, readURI(ann, appPage), "several services have the resource")
		assert.Contains(t, said(ann.Call("refresh", "{}")), "several apps have the tool")

		inView := bearing(t, second.URL+"/views/one/mcp", "a").As(revision)
		assert.Equal(t, "one ran refresh", said(inView.Call("refresh", "{}")))
		assert.Contains(t, said(inView.Call("only_two", "{}")), "unknown tool")
		assert.Contains(t, readURI(inView, protocol.AliasURI("two", appPage)), "no service has")

		bob := bearing(t, first.URL+"/mcp", "b").As(revision)
		assert.Empty(t, pageOf(listedTool(bob, "two__show")))
		assert.Contains(t, readURI(bob, protocol.AliasURI("two", appPage)), "no service has")
		assert.Contains(t, said(bob.Call("only_one", "{}")), "unknown tool")

		compressed := bearing(t, first.URL+"/mcp?compress=low", "a").As(revision)
		assert.NotContains(t, compressed.Request("1", "tools/list", "").Body(), "refresh")
		assert.NotContains(t, said(compressed.Call("list_tools", "{}")), "refresh")
		assert.NotContains(t, said(compressed.Call("search_tools", `{"query":"refresh"}`)), "__refresh")
		for _, tool := range []string{"invoke_tool", "get_tool_schema"} {
			for _, name := range []string{"one__refresh", "two__refresh", "only_one"} {
				assert.Equal(t, fmt.Sprintf("unknown tool %q", name), said(compressed.Call(tool, `{"tool":"`+name+`"}`)))
			}
		}
		assert.Contains(t, said(compressed.Call("only_one", "{}")), "unknown tool")
		assert.Equal(t, "one ran show", said(compressed.Call("invoke_tool", `{"tool":"one__show"}`)))
	})
}

func TestAnAppThatIsOfferedOnlyWithTheExtension(t *testing.T) {
	t.Parallel()
	f := testbed.NewFabric(t)
	f.Worker("--name", "one", "--isolation", "shared", "--url", appServer(t, "one", protocol.Modern, false))
	serveLinks(f, "other", "file:///listed.txt")
	url := f.Edge().URL + "/mcp"
	testbed.EachEra(t, func(t *testing.T, revision string) {
		plain, host := testbed.NewRaw(t, url).As(revision), testbed.NewRaw(t, url).Declaring(revision, protocol.WithApps(nil))
		assert.Empty(t, pageOf(listedTool(plain, "one__show")))
		assert.Contains(t, said(plain.Call("refresh", "{}")), "unknown tool")
		for _, page := range []string{pageOf(listedTool(host, "one__show")), appPage} {
			assert.Equal(t, "one has "+appPage, readURI(host, page))
		}
		assert.Equal(t, "one ran refresh", said(host.Call("refresh", "{}")))
	})
}
