package host

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

func TestWatchesPastTheLimitAreRefused(t *testing.T) {
	in := &instance{calls: t.Context()}
	in.watches.Store(maxWatches)
	_, err := in.newCall("").admitAndServe(t.Context(), protocol.NewRequest([]byte("1"), bus.MethodWatch, nil))
	assert.Equal(t, bus.Refusal{Reason: protocol.Overloaded}, err)
	assert.EqualValues(t, maxWatches, in.watches.Load())
}
