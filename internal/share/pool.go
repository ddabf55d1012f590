package share

import (
	"context"
	"slices"
	"sync"
)

// Pool is a capacity that users share under Fair, and for which they can wait. It is safe for concurrent use.
//
// A pool of bytes also has a few spare places. A lease that does not fit takes one, and may then grow to any size,
// and users share those places under Fair too. So a message that is larger than its user's share still passes,
// and leases that each hold a part and wait for more cannot block each other for ever.
type Pool struct {
	capacity, spares int

	mu      sync.Mutex
	held    counts[string]
	spared  counts[string]
	waiting map[string][]*waiter // by user; the largest lease first, and then the oldest waiter
}

type waiter struct {
	lease   *Lease
	more    int
	granted chan struct{}
}

// NewPool returns a pool with that many spare places.
func NewPool(capacity, spares int) *Pool {
	return &Pool{capacity: capacity, spares: spares, waiting: map[string][]*waiter{}}
}

// Capacity returns the size of the pool, without its spare places.
func (p *Pool) Capacity() int { return p.capacity }

// Total returns how much of the capacity is held.
func (p *Pool) Total() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.held.total
}

// Waiting returns how many leases of a user wait in Grow.
func (p *Pool) Waiting(user string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.waiting[user])
}

// Lease is what one call or message holds of a pool. Only one goroutine at a time may use it.
type Lease struct {
	pool    *Pool
	user    string
	size    int // without what it has in a spare place
	isSpare bool
}

// Lease returns one that holds nothing yet. Once it has grown, Release must follow.
func (p *Pool) Lease(user string) Lease { return Lease{pool: p, user: user} }

// TryGrow reports whether there is room for n more just now, and if so takes it.
func (l *Lease) TryGrow(n int) bool {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	return l.growLocked(n)
}

// Grow waits until there is room for n more, and takes it. The caller must bound how many wait.
func (l *Lease) Grow(ctx context.Context, n int) error {
	p := l.pool
	p.mu.Lock()
	if l.growLocked(n) {
		p.mu.Unlock()
		return nil
	}
	w, queue := &waiter{l, n, make(chan struct{})}, p.waiting[l.user]
	place := len(queue)
	for place > 0 && queue[place-1].lease.size < l.size {
		place--
	}
	p.waiting[l.user] = slices.Insert(queue, place, w)
	p.mu.Unlock()

	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	place = slices.Index(p.waiting[l.user], w)
	if place < 0 { // It was granted at the last moment.
		return nil
	}
	p.dequeueLocked(l.user, place)
	p.grantLocked()
	return context.Cause(ctx)
}

// Overdraw is TryGrow for what is in memory already, so that waiting would save nothing. Whatever
// others hold, it fails only for a user who is half as much again beyond the largest share.
func (l *Lease) Overdraw(n int) bool {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.growLocked(n) {
		return true
	}
	if !IsWithin(l.user, p.held.byKey[l.user], p.capacity+p.capacity/2) {
		return false
	}
	p.held.add(l.user, n)
	l.size += n
	return true
}

// Release gives back all that the lease holds. It does nothing for a nil lease, or an empty one.
func (l *Lease) Release() {
	if l == nil || l.size == 0 && !l.isSpare {
		return
	}
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.isSpare {
		p.spared.add(l.user, -1)
	}
	p.held.add(l.user, -l.size)
	l.size, l.isSpare = 0, false
	p.grantLocked()
}

func (l *Lease) growLocked(n int) bool {
	switch p := l.pool; {
	case n == 0, l.isSpare:
	case p.held.take(l.user, n, Fair(l.user, p.capacity)):
		l.size += n
	case p.spared.take(l.user, 1, Fair(l.user, p.spares)):
		l.isSpare = true
	default:
		return false
	}
	return true
}

// grantLocked serves the users in the map's random order, so that many waiters give a user no better chance than one.
func (p *Pool) grantLocked() {
	for user := range p.waiting {
		if p.held.total >= p.capacity && p.spared.total >= p.spares {
			return
		}
		for len(p.waiting[user]) > 0 {
			first := p.waiting[user][0]
			if !first.lease.growLocked(first.more) {
				break
			}
			p.dequeueLocked(user, 0)
			close(first.granted)
		}
	}
}

func (p *Pool) dequeueLocked(user string, place int) {
	p.waiting[user] = slices.Delete(p.waiting[user], place, place+1)
	if len(p.waiting[user]) == 0 {
		delete(p.waiting, user)
	}
}
