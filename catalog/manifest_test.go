package catalog_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/protocol"
)

const mixedManifest = `{"legacy":{"initialize":{"serverInfo":{"name":"s","version":"1"},"capabilities":{"tools":{}},"instructions":"hi"},
"resources/templates/list":{"resourceTemplates":[{"name":"t","uriTemplate":"x://{id}"},{"name":"u","uriTemplate":"x://{"}]},
"tools/list":{"tools":[
	{"name":"good","description":null,"inputSchema":{"type":"object"},"outputSchema":{"type":"array"},"annotations":{"readOnlyHint":true},"x":1.0},
	{"name":"good","inputSchema":{"type":"object"}},
	{"name":"no schema"},
	{"name":"odd","description":7,"inputSchema":{"type":"object"}},
	{"name":"twice","name":"other__tool","inputSchema":{"type":"object"}},
	"text", null]}}}`

func TestManifestKeepsOnlyEntriesThatClientsAccept(t *testing.T) {
	manifest, err := catalog.ParseManifest("svc", []byte(mixedManifest))
	require.NoError(t, err)
	assert.Len(t, manifest.Skipped, 5)

	modern := manifest.Listings[protocol.Modern]
	assert.JSONEq(t, `{"capabilities":{"tools":{}},"instructions":"hi","_meta":{"io.modelcontextprotocol/serverInfo":{"name":"s","version":"1"}}}`,
		string(modern.Hello))
	require.Len(t, modern.Lists[protocol.Tools].Entries, 1)
	tool := modern.Lists[protocol.Tools].FindMerged("svc__good")
	assert.True(t, tool.ReadOnly)
	assert.Equal(t, `{"name":"n","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true},"x":1.0}`, string(tool.As("n", protocol.Legacy)))
	assert.NotNil(t, tool.As("n", protocol.Modern).Get("outputSchema"))
	assert.True(t, modern.Lists[protocol.Templates].Entries[0].Matches("x://7"))
	assert.False(t, modern.Lists[protocol.Templates].Entries[1].Matches("x://7"))
}

func FuzzParseManifest(f *testing.F) {
	f.Add([]byte(mixedManifest))
	f.Add([]byte(`{"modern":{"server/discover":7,"prompts/list":{"prompts":{}}},"per_caller":true}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		data, err := protocol.Validate(append([]byte(nil), data...))
		if err != nil {
			return
		}
		manifest, err := catalog.ParseManifest("svc", data)
		if err != nil {
			return
		}
		for era, listing := range manifest.Listings {
			require.True(t, json.Valid(listing.Hello), "%s", listing.Hello)
			for kind, list := range listing.Lists {
				for _, entry := range list.Entries {
					var renamed map[string]json.RawMessage
					require.NoError(t, json.Unmarshal(entry.As("new", protocol.Era(era)), &renamed))
					require.Equal(t, `"new"`, string(renamed[protocol.Lists[kind].Key]))
				}
			}
		}
	})
}
