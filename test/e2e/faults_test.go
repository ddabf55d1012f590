package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

// listingServer has these results for its lists, by method, and answers a call with the tool's name.
func listingServer(t *testing.T, era protocol.Era, lists map[string]string) string {
	return rawServer(t, era, `{"tools":{},"prompts":{},"resources":{}}`, func(request *protocol.Message) (string, error) {
		if request.Method == protocol.MethodCallTool {
			return string(protocol.ToolText(request.Text("name"))), nil
		}
		if list, ok := lists[request.Method]; ok {
			return list, nil
		}
		return "", protocol.Errorf(protocol.CodeMethodNotFound, "unknown")
	})
}

func TestAFaultySchemaCannotSpoilAMergedList(t *testing.T) {
	t.Parallel()
	const (
		typo   = `{"type":"object","properties":{"n":{"type":"int"}}}`
		draft7 = `{"type":"object","properties":{"a":{"type":"number","maximum":1.0},"b":{"$ref":"#/properties/a"}},"$schema":"http://json-schema.org/draft-07/schema#"}`
	)
	lists := map[string]string{"tools/list": `{"tools":[{"name":"typo","inputSchema":` + typo + `},{"name":"real","inputSchema":` + draft7 + `},
		{"name":"php","inputSchema":{"type":"object","properties":[]}},
		{"name":"header","inputSchema":{"type":"object","properties":{"r":{"type":"string","x-mcp-header":"My Region"}}}}]}`}
	f := testbed.NewFabric(t)
	f.Worker("--name", "old", "--url", listingServer(t, protocol.Legacy, lists))
	f.Worker("--name", "new", "--url", listingServer(t, protocol.Modern, lists))
	e := f.Edge()

	testbed.EachEra(t, func(t *testing.T, revision string) {
		c := testbed.NewRaw(t, e.URL+"/mcp").As(revision)
		assert.Equal(t, draft7, string(listedTool(c, "new__real").Get("inputSchema")))
		assert.JSONEq(t, `{"type":"object","properties":{"n":{"type":"integer"}}}`, string(listedTool(c, "new__typo").Get("inputSchema")))
		own := testbed.NewRaw(t, e.URL+"/services/new/mcp").As(revision)
		assert.Equal(t, typo, string(listedTool(own, "typo").Get("inputSchema")))
		assert.Equal(t, []string{"typo", "real", "php"}, listed(own, protocol.Tools))
		assert.Contains(t, said(own.Call("header", `{"r":"a"}`)), "unknown tool", "a modern server's tool with such a header must not be called")

		official := testbed.Connect(t, e.URL+"/mcp", revision, nil)
		assert.Equal(t, []string{"new__php", "new__real", "new__typo", "old__header", "old__php", "old__real", "old__typo"}, official.ToolNames())
		assert.Equal(t, "typo", official.Text("new__typo", args{"n": 1}))
		assert.Equal(t, "header", official.Text("old__header", args{"r": "a"}))
	})
	status := newCLI(t, e.URL).ok("status")
	assert.Regexp(t, `old +the tool "typo": "type" of "n" is "int"`, status)
	assert.Regexp(t, `new +left out the tool "header": the x-mcp-header "My Region"`, status)
	assert.NotContains(t, status, `"real"`)
}
