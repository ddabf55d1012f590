package share

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAGreedyUserWaitsAndAnotherDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(100, 0)
		first, second, other := pool.Lease("greedy"), pool.Lease("greedy"), pool.Lease("ada")
		require.True(t, first.TryGrow(50))
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, second.Grow(brief, 10), context.DeadlineExceeded)

		granted := make(chan error)
		go func() { granted <- second.Grow(t.Context(), 10) }()
		synctest.Wait()
		assert.Equal(t, 1, pool.Waiting("greedy"))
		assert.True(t, other.TryGrow(25))
		first.Release()
		assert.NoError(t, <-granted)
		assert.Equal(t, 35, pool.Total())
	})
}

func TestEachUserHasAtMostOneSparePlace(t *testing.T) {
	t.Parallel()
	pool := NewPool(10, 2)
	first := pool.Lease("greedy")
	assert.True(t, first.TryGrow(1000))
	assert.False(t, new(pool.Lease("greedy")).TryGrow(1000))
	assert.True(t, new(pool.Lease("ada")).TryGrow(1000))
	assert.False(t, new(pool.Lease("bob")).TryGrow(1000))
	assert.True(t, new(pool.Lease("bob")).TryGrow(5), "spare places take none of the capacity")
	first.Release()
	assert.True(t, new(pool.Lease("bob")).TryGrow(1000))
}

func TestAnOverdraftDependsOnItsUserAlone(t *testing.T) {
	t.Parallel()
	pool := NewPool(100, 0)
	for _, user := range []string{"a", "b", "c"} {
		taken := 0
		for new(pool.Lease(user)).Overdraw(10) {
			taken += 10
		}
		assert.Equal(t, 80, taken, user)
	}
}

// Leases that grow in steps all reach their size, however small the pool is, and hold no more than it allows.
func TestGrowingLeasesNeverBlockEachOtherForEver(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		const largest = 20
		pool := NewPool(rapid.IntRange(1, 40).Draw(r, "capacity"), 2)
		sizes := rapid.SliceOfN(rapid.IntRange(1, largest), 1, 30).Draw(r, "sizes")
		users := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", Anonymous}), len(sizes), len(sizes)).Draw(r, "users")
		synctest.Test(t, func(t *testing.T) {
			var group sync.WaitGroup
			var held atomic.Int64
			for i, size := range sizes {
				group.Go(func() {
					lease := pool.Lease(users[i])
					defer lease.Release()
					defer held.Add(-int64(size))
					for range size {
						assert.NoError(t, lease.Grow(t.Context(), 1))
						assert.LessOrEqual(t, int(held.Add(1)), pool.Capacity()+2*largest)
						time.Sleep(time.Millisecond)
					}
				})
			}
			group.Wait()
		})
		require.Empty(r, pool.waiting)
		require.Empty(r, pool.held.byKey)
		require.Empty(r, pool.spared.byKey)
	})
}
