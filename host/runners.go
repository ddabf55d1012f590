package host

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxIdleRunners = 128
	// stopPatience is how long a cancelled handler may hold up the end of an instance.
	stopPatience = 2 * time.Second
)

// runners run calls on goroutines that are used again, because growing a fresh
// stack through a JSON codec costs as much as a small call.
type runners struct {
	next  chan *call
	idle  atomic.Int32
	group sync.WaitGroup

	mu      sync.Mutex
	stopped bool
}

func newRunners() *runners { return &runners{next: make(chan *call)} }

// start never blocks. The ledger bounds how many calls there are.
func (r *runners) start(c *call) {
	select {
	case r.next <- c:
	default:
		r.group.Go(func() {
			for c != nil {
				c.run()
				if c = nil; r.idle.Add(1) <= maxIdleRunners {
					c = <-r.next
				}
				r.idle.Add(-1)
			}
		})
	}
}

// trim lets one idle runner in eight go, so that a quiet instance keeps none.
func (r *runners) trim() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for n := (r.idle.Load() + 7) / 8; n > 0 && !r.stopped; n-- {
		select {
		case r.next <- nil:
		default:
		}
	}
}

// stop waits for the runners, but not for ever: Go cannot end a handler that ignores its context.
func (r *runners) stop(ctx context.Context) {
	r.mu.Lock()
	r.stopped = true
	close(r.next)
	r.mu.Unlock()
	ctx, stopped := context.WithTimeout(ctx, stopPatience)
	go func() {
		r.group.Wait()
		stopped()
	}()
	<-ctx.Done()
}
