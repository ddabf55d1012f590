package view

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/protocol"
)

func TestAURIIsAliasedOnlyWhereTheCallerSeesItTwice(t *testing.T) {
	fabric := newFabric(t)
	assert.Equal(t, "file:///private/b file:///public/a weft://crm/note://shared weft://docs/note://shared",
		listed(t, viewOf(t, fabric, "all", merged), protocol.Resources))
	assert.Equal(t, "file:///public/a note://shared", listed(t, viewOf(t, fabric, "sales", merged), protocol.Resources))
}

func TestWhoseAResourceIs(t *testing.T) {
	fabric := newFabric(t)
	for _, test := range []struct {
		user     string
		endpoint call.Endpoint
		uri      string
		// want is the service and its own URI, or else the outcome.
		want string
	}{
		{"all", merged, "file:///public/a", "docs file:///public/a"},
		{"all", merged, "crm://customers/7", "crm crm://customers/7"},
		{"all", merged, "weft://docs/note://shared", "docs note://shared"},
		{"all", merged, "weft://pay/any://thing", "pay any://thing"},
		{"all", merged, "note://shared", "error"},
		{"all", merged, "other://thing", "unknown"},
		{"all", merged, "file:///unlisted", "unknown"}, // Its scheme is only that of docs, but crm could have it too.
		{"all", desk, "file:///unlisted", "crm file:///unlisted"},
		{"all", merged, "weft://none/note://shared", "unknown"},
		{"all", merged, "", "error"},
		{"all", merged, strings.Repeat("x", maxURI+1), "too_large"},
		{"all", atCRM, "weft://docs/note://shared", "crm weft://docs/note://shared"},
		{"sales", merged, "note://shared", "crm note://shared"},
		{"sales", merged, "weft://docs/file:///private/b", "denied"},
		{"sales", call.Endpoint{Service: "docs"}, "file:///private/b", "denied"},
		{"sales", call.Endpoint{Service: "docs"}, "file:///public/../private/b", "unknown"},
	} {
		target, err := viewOf(t, fabric, test.user, test.endpoint).Resource(test.uri)
		got := target.Service + " " + target.Name
		if err != nil {
			got = string(call.OutcomeOf(err))
		}
		assert.Equal(t, test.want, got, "%s reads %.40q", test.user, test.uri)
	}
}

func TestAReadShowsOnlyPermittedContentsUnderTheClientsURIs(t *testing.T) {
	v := viewOf(t, newFabric(t), "sales", merged)
	directory, err := v.Resource("weft://docs/file:///public/")
	require.NoError(t, err)
	result := v.ReadResult(directory, protocol.Object(`{"contents":[{"uri":"file:///public/a"},{"uri":"file:///private/b"}],"cacheScope":"public","ttlMs":-1}`))
	assert.JSONEq(t, `{"contents":[{"uri":"weft://docs/file:///public/a"}],"cacheScope":"private","ttlMs":0,"resultType":"complete"}`, string(result))
}

func TestTemplatesAsServersMeanThem(t *testing.T) {
	fabric := newFabric(t)
	fabric.Snapshot = catalog.NewSnapshot(1, []*catalog.Service{
		newService(t, "a", "", "users://{email}/profile file:///{path*} KB://{topic-name} db://{id}"),
		newService(t, "b", "", "db://{key} file:///readme {anything}.b"),
	})
	v := viewOf(t, fabric, "all", merged)
	for uri, want := range map[string]string{
		"users://ann@example.com/profile": "a", "users://São Paulo/profile": "a", "file:///docs/a.md": "a", "kb://go": "a",
		"file:///readme": "b", "users://ann/other": "", "db://7": "",
	} {
		target, _ := v.Resource(uri)
		assert.Equal(t, want, target.Service, uri)
	}
	assert.Contains(t, listed(t, v, protocol.Templates), "weft://a/db://{id} weft://b/db://{key}", "a client that follows either must get an answer")
	_, isListed := v.Owners("file:///docs/a.md")
	assert.False(t, isListed, "a service that gave it as a link comes first")
}
