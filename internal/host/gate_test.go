package host

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/share"
)

func TestGateKeepsRoomInItsQueueForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, greedy, modest := newGate(1), bus.Audience{User: "greedy"}, bus.Audience{User: "modest"}
		var first share.Lease
		assert.True(t, g.enter(t.Context(), greedy, &first))
		var group sync.WaitGroup
		var mu sync.Mutex
		entered := map[bus.Audience]int{}
		try := func(caller bus.Audience) {
			group.Go(func() {
				if slot := new(share.Lease); g.enter(t.Context(), caller, slot) {
					mu.Lock()
					defer mu.Unlock()
					entered[caller]++
					slot.Release()
				}
			})
			synctest.Wait()
		}
		for range 10 * minQueue {
			try(greedy)
		}
		try(modest)
		first.Release()
		group.Wait()
		assert.Equal(t, map[bus.Audience]int{greedy: minQueue / 2, modest: 1}, entered)
		assert.Zero(t, g.queued.Total())
	})
}

func TestHowAWaitAtTheGateEnds(t *testing.T) {
	const soon = maxQueueWait / 4
	for name, test := range map[string]struct {
		event   func(slot *share.Lease, cancel func())
		entered bool
		took    time.Duration
	}{
		"a slot comes free":     {func(slot *share.Lease, _ func()) { slot.Release() }, true, soon},
		"the call is cancelled": {func(_ *share.Lease, cancel func()) { cancel() }, false, soon},
		"nothing happens":       {func(*share.Lease, func()) {}, false, maxQueueWait},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, first := newGate(1), new(share.Lease)
				assert.True(t, g.enter(t.Context(), bus.Audience{}, first))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				time.AfterFunc(soon, func() { test.event(first, cancel) })
				began := time.Now()
				assert.Equal(t, test.entered, g.enter(ctx, bus.Audience{}, new(share.Lease)))
				assert.Equal(t, test.took, time.Since(began))
				running, waiting := g.load()
				assert.Equal(t, [2]int{1, 0}, [2]int{running, waiting})
			})
		})
	}
}

func TestGatesQueueGrowsWithItsCapacity(t *testing.T) {
	for capacity, length := range map[int]int{1: minQueue, minQueue: minQueue, 300: 300} {
		synctest.Test(t, func(t *testing.T) {
			g := newGate(capacity)
			var group sync.WaitGroup
			for n := range capacity + 2*length {
				group.Go(func() { g.enter(t.Context(), bus.Audience{User: strconv.Itoa(n)}, new(share.Lease)) })
			}
			synctest.Wait()
			running, waiting := g.load()
			assert.Equal(t, [2]int{capacity, length}, [2]int{running, waiting})
			group.Wait()
		})
	}
}

func TestOneUserTakesHalfOfTheSlotsAndTheQueue(t *testing.T) {
	for user, want := range map[string][2]int{"greedy": {4, minQueue / 2}, bus.Anonymous: {8, minQueue}} {
		synctest.Test(t, func(t *testing.T) {
			g := newGate(8)
			var group sync.WaitGroup
			for n := range 2 * minQueue {
				group.Go(func() { g.enter(t.Context(), bus.Audience{User: user, Session: strconv.Itoa(n)}, new(share.Lease)) })
			}
			synctest.Wait()
			running, waiting := g.load()
			assert.Equal(t, want, [2]int{running, waiting}, user)
			group.Wait()
		})
	}
}
