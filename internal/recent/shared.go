package recent

import (
	"container/list"
	"math"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weft-mcp/weft/internal/share"
)

// Shared is a cache that no one user can flush. When it is full, a user who is beyond its share gives up its
// own oldest entry, and only for the others does the least recently used one go. Its owner must guard it.
type Shared[K comparable, V any] struct {
	// OnEvict, if set, hears of each entry that gives way to another.
	OnEvict func(K, V)

	capacity int
	weigh    func(K, V) (user string, size int)
	entries  *simplelru.LRU[K, sharedEntry[V]]
	owners   map[string]*owner
	total    int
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
			c.OnEvict(victim, entry.value)
		}
	}
}

// Get returns a value, and counts that as a use.
func (c *Shared[K, V]) Get(key K) (V, bool) {
	entry, ok := c.entries.Get(key)
	return entry.value, ok
}

// Peek is Get that counts as no use.
func (c *Shared[K, V]) Peek(key K) (V, bool) {
	entry, ok := c.entries.Peek(key)
	return entry.value, ok
}

// Remove reports whether the key was there.
func (c *Shared[K, V]) Remove(key K) bool { return c.entries.Remove(key) }

// Keys returns the least recently used first.
func (c *Shared[K, V]) Keys() []K { return c.entries.Keys() }

// Purge removes every entry.
func (c *Shared[K, V]) Purge() { c.entries.Purge() }
