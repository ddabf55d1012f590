package e2e

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/internal/testbed"
)

func TestManifestInAnotherEncodingLeavesMergedListsReadable(t *testing.T) {
	t.Parallel()
	f := testbed.NewFabric(t)
	const latin1 = "caf\xe9"
	bareWorker(t, f, "old", `{"legacy":{"tools/list":{"tools":[{"name":"t","description":"`+latin1+`","inputSchema":{"type":"object"}}]}}}`, nil)
	url := f.Edge().URL + "/mcp"
	testbed.Connect(t, url, testbed.Legacy, nil).AwaitTool("old__t")
	list := testbed.NewRaw(t, url).As(testbed.Legacy).Request("1", "tools/list", "").Result()
	assert.True(t, utf8.Valid(list), "%q", list)
}
