package view

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/protocol"
)

const appRules = `
auth: {keys: [{user: all, key: all, roles: all}]}
roles: {all: {allow: "*"}}
views:
  a: {services: [a, plain], tools: {a__save: {name: store}}}
  no-save: {deny: a__save}
  no-page: {deny: [a__save, "a__ui://*"]}
  reads: {read_only: true}
`

// appFabric has two apps with one page address and the tool "save", and a plain service.
func appFabric(t *testing.T) Fabric {
	service := func(name string, metas map[string]string) *catalog.Service {
		var tools [][]byte
		for tool, meta := range metas {
			tools = append(tools, protocol.Object(`{"inputSchema":{"type":"object"},"_meta":`+meta+`}`).WithText("name", tool))
		}
		manifest, err := catalog.ParseManifest(name, []byte(`{"legacy":{"tools/list":{"tools":`+string(protocol.Array(tools))+`}}}`))
		require.NoError(t, err)
		return &catalog.Service{Name: name, Manifest: manifest}
	}
	rules, err := policy.Parse([]byte(appRules))
	require.NoError(t, err)
	return Fabric{Rules: rules, Snapshot: catalog.NewSnapshot(1, []*catalog.Service{
		service("a", map[string]string{
			"show": `{"ui":{"resourceUri":"ui:\/\/p","x":1.0},"ui/resourceUri":"ui://p"}`, "save": `{}`,
			"poll": `{"ui":{"visibility":["app"]}}`, "think": `{"ui":{"visibility":["model"]}}`,
		}),
		service("b", map[string]string{"open": `{"openai/outputTemplate":"ui://p"}`, "save": `{"openai/visibility":"private"}`}),
		service("plain", map[string]string{"poll": `{}`, "other": `{}`}),
	})}
}

func TestAPagesNameForAToolLeadsOnlyToItsOwnServer(t *testing.T) {
	fabric := appFabric(t)
	for _, test := range []struct{ view, name, want, why string }{
		{"", "poll", "a", "a service with no page is no rival"},
		{"", "other", "", "no page can mean it"},
		{"", "think", "", "it is only for the model"},
		{"a", "save", "a", "a page knows nothing of the view's new name"},
		{"no-save", "save", "", "the page of a would write to b"},
		{"no-page", "save", "b", "no page of a can be open"},
		{"reads", "poll", "", "the rules deny it"},
	} {
		tool, err := viewOf(t, fabric, "all", call.Endpoint{View: test.view}).PageTool(test.name)
		require.NoError(t, err)
		var service string
		if tool != nil {
			service = tool.Service
		}
		assert.Equal(t, test.want, service, test.why)
	}
	_, err := viewOf(t, fabric, "all", call.Endpoint{}).PageTool("save")
	require.ErrorContains(t, err, "call a__save or b__save")
	assert.Equal(t, call.Denied, call.OutcomeOf(viewOf(t, fabric, "all", call.Endpoint{View: "no-save"}).UnknownName(protocol.Tools, "save")))
}

func TestEverySpellingOfAPageGetsItsAddress(t *testing.T) {
	fabric := appFabric(t)
	meta := func(endpoint call.Endpoint, service, tool string) string {
		entry := fabric.Snapshot.Service(service).Manifest.Listings[protocol.Modern].Lists[protocol.Tools].Find(tool)
		return string(viewOf(t, fabric, "all", endpoint).Definition(entry).Get("_meta"))
	}
	assert.Equal(t, `{"ui":{"resourceUri":"ui://weft/a/p","x":1.0},"ui/resourceUri":"ui://weft/a/p"}`, meta(call.Endpoint{}, "a", "show"))
	assert.JSONEq(t, `{"openai/outputTemplate":"ui://weft/b/p"}`, meta(call.Endpoint{}, "b", "open"))
	assert.JSONEq(t, `{"ui":{"x":1.0}}`, meta(call.Endpoint{View: "no-page"}, "a", "show"))
	assert.Contains(t, meta(call.Endpoint{Service: "a"}, "a", "show"), `"ui:\/\/p"`)

	_, err := viewOf(t, fabric, "all", call.Endpoint{View: "no-page"}).Resource("ui://weft/a/p")
	assert.Equal(t, call.Denied, call.OutcomeOf(err))
}
