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

// stop waits for the runners, but not for ever: Go cannot end a handler that ignores its context.
func (r *runners) stop(ctx context.Context) {
	close(r.next)
	ctx, stopped := context.WithTimeout(ctx, stopPatience)
	go func() {
		r.group.Wait()
		stopped()
	}()
	<-ctx.Done()
}
