package sessions

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/kv"
)

func TestOneUsersUnknownSessionsLeaveAnothersCertain(t *testing.T) {
	t.Parallel()
	conn, peers := joinBus(t.Context(), t)
	s, err := Open(t.Context(), conn, peers, nil)
	require.NoError(t, err)
	require.True(t, s.missesOf("greedy").AllowN(time.Now(), missBurst))
	s.missesOf("greedy").ReserveN(time.Now(), missBurst) // So that it does not recover during the test.

	_, err = s.Get(t.Context(), "greedy", newID())
	assert.ErrorIs(t, err, kv.ErrTooManyMisses)
	_, err = s.Get(t.Context(), "ada", newID())
	assert.ErrorIs(t, err, ErrEnded)
}
