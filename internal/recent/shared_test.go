package recent

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type userKey struct {
	user string
	n    int
}

func weighByValue(key userKey, size int) (string, int) { return key.user, size }

func TestOneUserCannotFlushASharedCache(t *testing.T) {
	t.Parallel()
	cache := NewShared(10, weighByValue)
	cache.Add(userKey{"ada", 0}, 3)
	for n := range 100 {
		cache.Add(userKey{"greedy", n}, 1)
	}
	assert.Len(t, cache.Keys(), 8, "what nobody else needs is the greedy user's")
	_, isKept := cache.Get(userKey{"ada", 0})
	assert.True(t, isKept)

	var evicted []userKey
	cache.OnEvict = func(key userKey, _ int) { evicted = append(evicted, key) }
	cache.Add(userKey{"bob", 0}, 2)
	assert.Equal(t, []userKey{{"greedy", 93}, {"greedy", 94}}, evicted)
}

func TestASharedCacheCountsWhatItHolds(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		cache := NewShared(20, weighByValue)
		key := func() userKey {
			return userKey{rapid.SampledFrom([]string{"a", "b", "anonymous"}).Draw(t, "user"), rapid.IntRange(0, 5).Draw(t, "n")}
		}
		t.Repeat(map[string]func(*rapid.T){
			"add":    func(t *rapid.T) { cache.Add(key(), rapid.IntRange(1, 25).Draw(t, "size")) },
			"remove": func(*rapid.T) { cache.Remove(key()) },
			"": func(t *rapid.T) {
				total, users := 0, map[string]bool{}
				for _, key := range cache.Keys() {
					size, _ := cache.Peek(key)
					total, users[key.user] = total+size, true
				}
				require.Equal(t, total, cache.total)
				require.LessOrEqual(t, total, 20)
				require.Len(t, cache.owners, len(users))
			},
		})
	})
}
