package testbed

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/proc"
)

// Address returns a free loopback address that a program can listen on later, or again.
func Address(t testing.TB) string {
	t.Helper()
	address, err := proc.Address()
	require.NoError(t, err)
	return address
}
