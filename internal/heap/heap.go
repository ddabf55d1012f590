// Package heap tunes the garbage collector, so that it neither dominates a small, busy process nor lets garbage pass the program's memory.
package heap

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

const (
	floor = 32 << 20
	piece = 1 << 20
	// quietBytes is the most that a process allocates in an interval and still counts as idle.
	quietBytes = 1 << 20
	interval   = 5 * time.Second
)

var held atomic.Bool

// Limit makes the collector work harder as the program nears its memory. The rest is for what the
// runtime does not count, such as the program's code and its sockets. GOMEMLIMIT overrides it.
func Limit(memory int) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(memory / 4 * 3))
	}
}

// HoldFloor makes the collector wait for 64 MiB of heap, until ctx ends. With a
// live heap of a few MiB it would otherwise run hundreds of times a second. The
// floor is never touched, so it is not resident, and when the process falls idle
// its garbage goes back to the system. GOGC or GOMEMLIMIT turns this off.
func HoldFloor(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" || !held.CompareAndSwap(false, true) {
		return
	}
	defer held.Store(false)
	// If an allocation overlaps memory that was in use before, the runtime clears all of it, which makes it
	// resident. In small pieces, that happens to few of them.
	pieces := make([][]byte, min(floor, debug.SetMemoryLimit(-1)/16)/piece) // The floor counts toward the limit.
	for i := range pieces {
		pieces[i] = make([]byte, piece)
	}
	defer runtime.KeepAlive(pieces)

	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	lastTick := allocated()
	lastRelease := lastTick
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := allocated()
		if now-lastTick < quietBytes && now-lastRelease > 8*quietBytes {
			debug.FreeOSMemory()
			lastRelease = now
		}
		lastTick = now
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
