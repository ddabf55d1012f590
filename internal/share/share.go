// Package share gives each user a share of a bounded thing. Fair is the rule, a Counter refuses what passes it, and a Pool makes that wait.
package share

import "sync"

// Limit reports whether a holder may have that much, while all holders together have the total.
type Limit func(held, total int) bool

// Each is the Limit that lets each holder have at most that much.
func Each(most int) Limit { return func(held, _ int) bool { return held <= most } }

// Unlimited is the Limit for what is only counted here, and bounded elsewhere.
func Unlimited(_, _ int) bool { return true }

// Counter holds a count for each key. A key whose count is zero takes no memory.
// The zero Counter is ready for use, and safe for concurrent use.
type Counter[K comparable] struct {
	mu sync.Mutex
	counts[K]
}

// Take adds n to the key's count if the limit allows the sums that result. If so, Release must follow.
func (c *Counter[K]) Take(key K, n int, limit Limit) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.take(key, n, limit)
}

// Release undoes Take.
func (c *Counter[K]) Release(key K, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.add(key, -n)
}

// HasRoom reports whether Take would succeed just now.
func (c *Counter[K]) HasRoom(key K, n int, limit Limit) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return limit(c.byKey[key]+n, c.total+n)
}

// Held returns the key's count.
func (c *Counter[K]) Held(key K) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byKey[key]
}

// Total returns the sum of all counts.
func (c *Counter[K]) Total() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}

// counts is a Counter that its owner must guard.
type counts[K comparable] struct {
	total int
	byKey map[K]int
}

func (c *counts[K]) take(key K, n int, limit Limit) bool {
	fits := limit(c.byKey[key]+n, c.total+n)
	if fits {
		c.add(key, n)
	}
	return fits
}

func (c *counts[K]) add(key K, n int) {
	if c.byKey == nil {
		c.byKey = map[K]int{}
	}
	c.total += n
	if held := c.byKey[key] + n; held != 0 {
		c.byKey[key] = held
	} else {
		delete(c.byKey, key)
	}
}
