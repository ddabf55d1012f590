package main

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft-mcp/weft/protocol"
)

func init() {
	scenarios = append(scenarios, scenario{"overload-bulk", bulk}, scenario{"overload-rate", overload})
}

// bulk has many clients echo large texts, while a few make small calls to the same worker.
func bulk(r *rig) {
	const senders, size, rounds = 64, 8 << 20, 2
	f := r.fabric("--memory", "1GB")
	r.worker(f, "bench")
	to := target{url: f.url + "/mcp", revision: legacy}
	var operations []operation
	for range senders {
		do, hangUp, err := echoes(to, "bench__echo", size)()
		r.check(err)
		defer hangUp()
		operations = append(operations, do)
	}
	small, hangUp, err := echoes(to, "bench__echo", 64)()
	r.check(err)
	defer hangUp()

	began := time.Now()
	var group errgroup.Group
	var finished atomic.Int64
	for i, do := range operations {
		group.Go(func() (err error) {
			defer finished.Add(1)
			for round := 0; round < rounds && err == nil; round++ {
				err = do(round*senders + i)
			}
			return err
		})
	}
	var latencies []time.Duration
	for n := 0; finished.Load() < senders; n++ {
		sent := time.Now()
		r.check(small(n))
		latencies = append(latencies, time.Since(sent))
		time.Sleep(5 * time.Millisecond)
	}
	r.check(group.Wait())
	elapsed, peak := time.Since(began), r.megabytes(f.edge, "VmHWM")
	row("64 senders of 8 MiB, both ways", fmt.Sprintf("%.0f MB/s; the edge peaks at %.0f MB", senders*rounds*size/1e6/elapsed.Seconds(), peak), atMost(peak, 1000, " MB"))
	p99 := milliseconds(summarize(latencies, elapsed).p99)
	row("small calls meanwhile", fmt.Sprintf("p99 %.0f ms", p99), atMost(p99, 250, " ms"))
}

// overload offers a worker ten times what it can do, from clients that do not slow down when refused.
func overload(r *rig) {
	const capacity, delay, connections = 8, 10 * time.Millisecond, 800
	f := r.fabric()
	r.worker(f, "bench", "-capacity", fmt.Sprint(capacity), "-delay", delay.String())
	calls := echoes(target{url: f.url + "/mcp", revision: legacy}, "bench__echo", 64)
	full := r.measure(calls, 2*capacity, r.duration).rate

	var mu sync.Mutex
	var refusals []time.Duration
	var succeeded int
	interval, duration := time.Duration(connections/(12*full)*float64(time.Second)), 2*r.duration
	var operations []operation
	for range connections {
		do, hangUp, err := calls()
		r.check(err)
		defer hangUp()
		operations = append(operations, do)
	}
	began := time.Now()
	var group errgroup.Group
	for i, do := range operations {
		group.Go(func() error {
			for due := began.Add(interval * time.Duration(i) / connections); max(due.Sub(began), time.Since(began)) < duration; due = due.Add(interval) {
				time.Sleep(time.Until(due))
				sent := time.Now()
				err := do(i)
				wrong, _ := errors.AsType[wrongResult](err)
				mu.Lock()
				if err == nil {
					succeeded++
				} else if wrong.result.Object("_meta").Text(protocol.MetaReason) == string(protocol.Overloaded) {
					refusals, err = append(refusals, time.Since(sent)), nil
				}
				mu.Unlock()
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	r.check(group.Wait())
	elapsed := time.Since(began)
	refused, goodput := summarize(refusals, elapsed), float64(succeeded)/elapsed.Seconds()
	row(fmt.Sprintf("goodput at %.1f× a capacity of %.0f/s", (refused.rate+goodput)/full, full),
		fmt.Sprintf("%.0f%%; refusals %v", 100*goodput/full, refused), atLeast(100*goodput/full, 80, "%"))
}
