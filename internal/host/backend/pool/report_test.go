package pool

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/bus"
)

func TestOneRestartIsNoCrashLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen troubles
		end := func(lasted time.Duration) {
			time.Sleep(time.Second)
			seen.onFailure(bus.Audience{}, failure{cause: errors.New("it has ended"), hadOpened: true, lasted: lasted})
		}
		for range 5 {
			end(stableAfter) // Each of these sessions was open before the restart.
		}
		assert.Empty(t, seen.describe(true))
		for range crashLoopEnds - 1 {
			end(time.Millisecond)
		}
		assert.Equal(t, "it has ended", seen.describe(true))
	})
}
