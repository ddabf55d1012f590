// Package runners runs calls on goroutines that are used again, because growing a
// fresh stack through a JSON codec costs as much as a small call.
package runners

import (
	"context"
	"sync"
	"sync/atomic"
)

const maxIdle = 128

// Pool holds the goroutines. Its owner bounds how many jobs run, calls Trim now and then, and Stop in the end.
type Pool struct {
	next  chan func()
	idle  atomic.Int32
	group sync.WaitGroup

	mu      sync.Mutex
	stopped bool
}

// New returns a pool with no goroutines.
func New() *Pool { return &Pool{next: make(chan func())} }

// Go is like a go statement. It must not follow Stop.
func (p *Pool) Go(job func()) {
	select {
	case p.next <- job:
	default:
		p.group.Go(func() { p.work(job) })
	}
}

func (p *Pool) work(job func()) {
	for job != nil {
		job()
		if job = nil; p.idle.Add(1) <= maxIdle {
			job = <-p.next
		}
		p.idle.Add(-1)
	}
}

// Trim lets one idle goroutine in eight go, so that a quiet pool keeps none.
func (p *Pool) Trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for n := (p.idle.Load() + 7) / 8; n > 0 && !p.stopped; n-- {
		select {
		case p.next <- nil:
		default:
		}
	}
}

// Stop waits for the jobs, until ctx ends: Go cannot end one that will not return.
func (p *Pool) Stop(ctx context.Context) {
	p.mu.Lock()
	p.stopped = true
	close(p.next)
	p.mu.Unlock()
	ctx, stopped := context.WithCancel(ctx)
	go func() {
		p.group.Wait()
		stopped()
	}()
	<-ctx.Done()
}
