//go:build interop

package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

func TestInteropTypeScriptClientsTakeMergedListsOfFaultyDefinitions(t *testing.T) {
	var tools []string
	for _, property := range []string{
		`{"type":"int"}`, `true`, `"string"`, `{"$ref":"#/$defs/Gone"}`, `{"$ref":"other.json"}`, `{"nullable":true}`, `{"id":"a"}`, `{"enum":[]}`,
		`{"type":"string","required":true}`, `{"minimum":0,"exclusiveMinimum":true}`, `{"items":[{}]}`, `{"type":"number","x-mcp-header":"A"}`,
		`{"pattern":"(?P<a>x)"}`, `{"pattern":"^[\\w-.]+\\Z"}`, `{"pattern":"^(?!\\.)[a-z_'+\\-\\.]{2,}$"}`, `{"patternProperties":{"\\_":{}}}`,
		`{"$id":"#/properties/p","type":"string"}`, `{"$id":"urn:part","type":"string"}`, `{"$id":"urn:part","type":"number"}`,
	} {
		schema := `{"type":"object","properties":{"p":` + property + `}}`
		tools = append(tools, fmt.Sprintf(`{"name":"t%d","inputSchema":%s,"outputSchema":%[2]s}`, len(tools), schema))
	}
	for _, members := range []string{
		`"inputSchema":{}`, `"inputSchema":{"type":"object","properties":[],"required":null}`,
		`"inputSchema":{"type":"object"},"outputSchema":{"properties":{}}`, `"inputSchema":{"type":"object"},"outputSchema":{"type":"object","required":null}`,
		`"inputSchema":{"type":"object"},"annotations":{"readOnlyHint":null},"execution":{"taskSupport":true},"icons":[{"src":"a","sizes":"48x48"}]`,
	} {
		tools = append(tools, fmt.Sprintf(`{"name":"t%d",%s}`, len(tools), members))
	}
	server := listingServer(t, protocol.Legacy, map[string]string{
		"tools/list":     `{"tools":[` + strings.Join(tools, ",") + `]}`,
		"prompts/list":   `{"prompts":[{"name":"p","arguments":[{"name":"a","description":null}]}]}`,
		"resources/list": `{"resources":[{"name":"r","uri":"a://b","size":"7","annotations":{"priority":5,"lastModified":"2025-01-12 15:00"}}]}`,
	})
	f := testbed.NewFabric(t)
	f.Worker("--name", "odd", "--url", server)
	counts := func(url string) string {
		output, err := exec.CommandContext(t.Context(), "node", "js/lists.js", url).Output()
		require.NoError(t, err)
		return string(output)
	}
	url := f.Edge().URL
	assert.Equal(t, strings.Repeat("refused refused refused\n", 3), counts(url+"/services/odd/mcp"), "the server's own lists are as bad as that")
	assert.Equal(t, strings.Repeat(fmt.Sprintf("%d 1 1\n", len(tools)), 3), counts(url+"/mcp"))
}
