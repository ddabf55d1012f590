package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/test/testbed"
)

func TestStdioServerIsCalledAfterAStartOnAFullDisk(t *testing.T) {
	t.Parallel()
	for name, hasStore := range map[string]bool{"with a store": true, "for the first time": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newOwnStore(t)
			host := func() *testbed.Process { return hostOn(t, s.fabric.NATS, "a") }
			var tr *trail
			if hasStore {
				s.start()
				old := host()
				testbed.Eventually(t, "the service is listed", func() bool { return s.client().As(testbed.Modern).Call("iso__pid", `{}`).Response().Err() == nil })
				tr = trailOn(t, s.Edge, "a")
				require.Zero(t, old.Stop(testbed.Patience))
				require.Zero(t, s.Stop(testbed.Patience))
			}

			lift := s.startFull()
			host()
			host()
			other := s.fabric.Edge()
			modern := s.client().As(testbed.Modern).At(other.URL + "/mcp")
			pid := modern.Call("iso__pid", `{}`).Text()
			require.Regexp(t, `^\d+$`, pid)
			visit := func(edges ...*testbed.Edge) {
				for _, e := range edges {
					assert.Equal(t, pid, modern.At(e.URL+"/mcp").Call("iso__pid", `{}`).Text())
					if hasStore {
						testbed.Eventually(t, "the session is served", func() bool { return tr.call(e) })
						tr.requireOneMove()
					}
				}
			}
			visit(s.Edge, other, s.Edge)

			lift()
			awaitTrouble(t, s.Edge, "")
			visit(s.fabric.Edge(), s.Edge)
		})
	}
}
