package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
	"github.com/weft-mcp/weft/worker"
)

// It runs alone, because under the race detector its messages keep every core busy for seconds.
func TestLargeMessagesPassBothWays(t *testing.T) {
	f := testbed.NewFabric(t)
	serveFixture(t, f, "fx")
	c := testbed.NewRaw(t, f.Edge("--memory", "128MiB").URL+"/mcp").As(testbed.Legacy)
	for _, size := range []int{256<<10 - 100, 256 << 10, 1 << 20, protocol.MaxMessageSize - 1000} {
		arguments := `{"text":"` + strings.Repeat("0123456789abcdefg", size/17) + `"}`
		assert.True(t, arguments == string(c.Call("fx__mirror", arguments).Result().Get("structuredContent")), size)
	}
	result := c.Call("fx__big", fmt.Sprintf(`{"count":%d}`, protocol.MaxMessageSize)).Result()
	assert.EqualValues(t, protocol.TooLarge, result.Object("_meta").Text(protocol.MetaReason))
}

func TestGreedyClientFillsOnlyItsShareOfOneService(t *testing.T) {
	t.Parallel()
	f := testbed.NewFabric(t)
	slow := newRecorded(t, "slow")
	f.Serve(slow.Server.Server, worker.Options{Service: "slow", Capacity: 2})
	serveFixture(t, f, "quick")
	url := f.Edge().URL + "/mcp"
	greedy, modest := testbed.Connect(t, url, testbed.Legacy, nil), testbed.Connect(t, url, testbed.Legacy, nil)

	const flood = 150
	reasons := make(chan protocol.Reason, flood)
	var group sync.WaitGroup
	defer group.Wait()
	for range flood {
		group.Go(func() {
			result, err := greedy.CallTool(testbed.Context(t), &mcp.CallToolParams{Name: "slow__wait", Arguments: args{"text": "flood"}})
			if assert.NoError(t, err) {
				reasons <- testbed.ReasonOf(result)
			}
		})
	}
	for range flood - 2 {
		require.Equal(t, protocol.Overloaded, testbed.Receive(t, reasons))
	}
	assert.Equal(t, "quick", modest.Text("quick__name", nil))
	slow.Release("flood")
	assert.Equal(t, "slow", modest.Text("slow__name", nil))
	assert.Len(t, slow.events, 2)
}

func TestSlowReaderHoldsBackOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	f := testbed.NewFabric(t)
	serveFixture(t, f, "fx")
	url := f.Edge().URL + "/mcp"
	testbed.EachEra(t, func(t *testing.T, revision string) {
		// Together the events are more than the sockets, the window and the backlog hold.
		const steps = 400
		c := testbed.NewRaw(t, url).As(revision)
		unread := c.Request("1", "tools/call",
			fmt.Sprintf(`{"name":"fx__progress","arguments":{"count":%d,"text":%q},"_meta":{"progressToken":1}}`, steps, strings.Repeat("x", 64<<10)))
		assert.Equal(t, "fx finished other", c.Call("fx__wait", `{"text":"other","millis":500}`).Text())
		for step := 1; step <= steps; step++ {
			require.Equal(t, fmt.Sprint(step), string(unread.Next().Params.Get("progress")))
		}
		assert.Equal(t, "done", unread.Text())
	})
}
