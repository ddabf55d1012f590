package bus_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/bus"
)

func FuzzParseRef(f *testing.F) {
	valid := bus.Ref{Address: bus.Address{Service: "crm", Instance: bus.NewID()}, Call: bus.NewID(), Step: 3}
	parsed, ok := bus.ParseRef(valid.String())
	require.True(f, ok)
	require.Equal(f, valid, parsed)
	for _, seed := range []string{valid.String(), "weft.*.>.c.1", "weft.a.b c.d.1", "weft.a.b.c.-1", "weft.a.b.c.1.2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if ref, ok := bus.ParseRef(text); ok {
			subject := bus.Subjects{Fabric: "weft"}.Call(ref.Address)
			require.Len(t, strings.Split(subject, "."), 5)
			require.False(t, strings.ContainsAny(subject, "*> \t\r\n"))
			again, _ := bus.ParseRef(ref.String())
			require.Equal(t, ref, again)
		}
	})
}
