package bus

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/protocol"
)

func TestWatchesLeaveRoomForCalls(t *testing.T) {
	t.Parallel()
	ctx, conn := startBus(t)
	d, err := NewDispatcher(conn, NewID())
	require.NoError(t, err)
	defer d.unsubscribe()
	nobody := conn.NewTarget(Address{Service: "gone", Instance: NewID()}, false)
	try := func(method string) error {
		_, err := d.Call(ctx, nobody, Request{Caller: &Caller{}, Message: protocol.NewRequest([]byte("1"), method, nil)}, Discard{})
		return err
	}
	// A request that finds room reaches the bus, which says that nobody listens.
	full, sent := Refusal{protocol.Overloaded}, Refusal{protocol.Unavailable}

	var last *exchange
	for range maxExchanges {
		last = &exchange{token: NewID(), isWatch: true}
		require.True(t, d.register(last))
	}
	assert.Equal(t, full, try(MethodWatch))
	assert.Equal(t, full, try(MethodWatch), "a refused watch frees no room")
	assert.Equal(t, sent, try(protocol.MethodCallTool))
	d.release(last, false)
	assert.Equal(t, sent, try(MethodWatch))
}
