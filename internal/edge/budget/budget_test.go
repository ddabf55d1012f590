package budget

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

func TestOnlyItsOwnUnreadResultsCostAUserOne(t *testing.T) {
	t.Parallel()
	b, call := New(128<<20), protocol.NewRequest([]byte("1"), protocol.MethodCallTool, nil)
	result := func(size int) *protocol.Message { return call.Reply(protocol.ToolText(strings.Repeat("x", size))) }
	large := result(4 << 20)
	passes := func(user string, response *protocol.Message, reserved *share.Lease) bool {
		got, _ := b.Fit(user, call, response, reserved)
		return got == response
	}
	for _, user := range []string{"a", "b", "c", "d"} {
		held := 0
		for passes(user, large, nil) {
			held++
		}
		assert.InDelta(t, 3.5, held, 0.5, user)
	}
	assert.True(t, passes("a", result(Large-100), nil), "large ones keep no smaller one out")
	assert.True(t, passes("a", large, new(share.Lease)), "what was reserved always goes out")
	refusal, _ := b.Fit("a", call, large, nil)
	assert.EqualValues(t, protocol.TooLarge, refusal.Meta().Text(protocol.MetaReason))
}

func TestBurstOfSmallResultsUsesTheRoomOfLargeOnes(t *testing.T) {
	t.Parallel()
	b, call := New(256<<20), protocol.NewRequest([]byte("1"), protocol.MethodCallTool, nil)
	result := call.Reply(protocol.ToolText(strings.Repeat("x", 150_000)))
	held := 0
	for ; held < 1000; held++ {
		if _, ok := b.HoldResult("a", result); !ok {
			break
		}
	}
	assert.Greater(t, held, 200)
	assert.Less(t, held, 300)
	_, ok := b.HoldResult("b", result)
	assert.True(t, ok)
}
