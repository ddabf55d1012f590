package recent

import (
	"container/list"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weft-mcp/weft/internal/share"
)

// Shared is a cache that no one user can flush. When it is full, a user who is beyond its share gives up its
// own oldest entry, and only for the others does the least recently used one go. It is safe for concurrent use.
type Shared[K comparable, V any] struct {
	// OnEvict, if set, hears of each entry that has given way, before Add returns.
	OnEvict func(K, V)

	capacity int
	weigh    func(K, V) (user string, size int)

	mu      sync.Mutex
	entries *simplelru.LRU[K, sharedEntry[V]]
	owners  map[string]*owner
	total   int
}

type sharedEntry[V any] struct {
	value V
	size  int
	owner *owner
	place *list.Element // in owner.keys
}

type owner struct {
	user string
	keys list.List // the oldest first
	held int
}

// NewShared returns a cache for entries whose sizes, each at least 1, add up to the capacity.
func NewShared[K comparable, V any](capacity int, weigh func(K, V) (user string, size int)) *Shared[K, V] {
	c := &Shared[K, V]{capacity: capacity, weigh: weigh, owners: map[string]*owner{}}
	c.entries = must(simplelru.NewLRU(math.MaxInt, func(_ K, entry sharedEntry[V]) {
		c.total -= entry.size
		entry.owner.held -= entry.size
		entry.owner.keys.Remove(entry.place)
		if entry.owner.keys.Len() == 0 {
			delete(c.owners, entry.owner.user)
		}
	}))
	return c
}

// Add enters or replaces a value.
func (c *Shared[K, V]) Add(key K, value V) {
	for _, evicted := range c.add(key, value) {
		c.OnEvict(evicted.key, evicted.value)
	}
}

type pair[K, V any] struct {
	key   K
	value V
}

// add returns what OnEvict must hear of.
func (c *Shared[K, V]) add(key K, value V) (evicted []pair[K, V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
	user, size := c.weigh(key, value)
	own := c.owners[user]
	if own == nil {
		own = &owner{user: user}
		c.owners[user] = own
	}
	c.entries.Add(key, sharedEntry[V]{value, size, own, own.keys.PushBack(key)})
	own.held += size
	c.total += size
	for c.total > c.capacity {
		victim, _, _ := c.entries.GetOldest()
		if user != share.Anonymous && !share.IsWithin(user, own.held, c.capacity) {
			victim, _ = own.keys.Front().Value.(K)
		}
		entry, _ := c.entries.Peek(victim)
		c.entries.Remove(victim)
		if c.OnEvict != nil {
			evicted = append(evicted, pair[K, V]{victim, entry.value})
		}
	}
	return evicted
}

// Get returns a value, and counts that as a use.
func (c *Shared[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, ok := c.entries.Get(key)
	return entry.value, ok
}

// Peek is Get that counts as no use.
func (c *Shared[K, V]) Peek(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, ok := c.entries.Peek(key)
	return entry.value, ok
}

// Remove takes an entry out, if it is there.
func (c *Shared[K, V]) Remove(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
}

// Keys returns the least recently used first.
func (c *Shared[K, V]) Keys() []K {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries.Keys()
}

// Len returns the number of entries.
func (c *Shared[K, V]) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries.Len()
}
