package web

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/edge/budget"
	"github.com/weft-mcp/weft/protocol"
)

func TestAMessageOfAnySizeIsReadWholeAndLeavesNothingHeld(t *testing.T) {
	t.Parallel()
	reader := Reader{Requests: budget.New(128 << 20).Requests, User: "ada"}
	for _, boundary := range []int{1, budget.FreeRequest, 2 * budget.FreeRequest, budget.Large, protocol.MaxMessageSize} {
		for size := boundary - 1; size <= boundary+1; size++ {
			sent := bytes.Repeat([]byte("0123456"), size/7+1)[:size]
			for _, declared := range []int{size, -1} {
				message, lease, err := reader.Read(t.Context(), iotest.HalfReader(bytes.NewReader(sent)), declared)
				require.NoError(t, err)
				require.True(t, bytes.Equal(sent, message), "%d bytes, declared as %d", size, declared)
				lease.Release()

				broken := io.MultiReader(bytes.NewReader(sent[:size/2]), iotest.ErrReader(io.ErrUnexpectedEOF))
				_, _, err = reader.Read(t.Context(), broken, declared)
				require.Equal(t, declared != 0, err != nil)
				require.Zero(t, reader.Requests.Small.Total()+reader.Requests.Large.Total())
			}
		}
	}
}

func TestAMessageCostsWhatItCarries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := Reader{Requests: budget.New(128 << 20).Requests, User: "ada"}
		body, client := io.Pipe()
		defer func() { _ = client.CloseWithError(io.ErrUnexpectedEOF) }()
		go func() { _, _, _ = reader.Read(t.Context(), body, protocol.MaxMessageSize) }()
		for _, step := range []struct{ send, held int }{{1, 0}, {1 << 20, 1 << 20}} {
			_, err := client.Write(make([]byte, step.send))
			require.NoError(t, err)
			synctest.Wait()
			assert.Equal(t, step.held, reader.Requests.Large.Total())
		}
	})
}

func TestALargeMessageWaitsOnlyForItsOwnUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := budget.New(128 << 20).Requests
		read := func(user string, size int) error {
			_, _, err := Reader{Requests: requests, User: user}.Read(t.Context(), bytes.NewReader(make([]byte, size)), -1)
			return err
		}
		require.NoError(t, read("greedy", protocol.MaxMessageSize))
		assert.ErrorIs(t, read("greedy", 1<<20), ErrBodyBudget)
		assert.NoError(t, read("greedy", budget.Large-1))
		assert.NoError(t, read("ada", protocol.MaxMessageSize))
	})
}
