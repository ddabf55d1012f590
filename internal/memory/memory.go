// Package memory holds the one setting from which a program derives its budgets: how much memory it has.
package memory

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// assumed stands in on a system that does not tell its memory.
const assumed = 1 << 30

var (
	setting  atomic.Int64
	detected = sync.OnceValue(func() int { return least(memlimit.FromCgroup, memlimit.FromSystem) })
)

// Set gives the value of --memory, where zero asks for the default. It must precede all that derives a budget from it.
func Set(size Size) { setting.Store(int64(size)) }

// Limit returns the bytes that this program has, together with the processes that it hosts.
// The default is the limit of its container, or else the machine's memory.
func Limit() int {
	if size := setting.Load(); size > 0 {
		return int(size)
	}
	return detected()
}

// least asks all sources, since a container's limit may be above what its machine has.
func least(sources ...memlimit.Provider) int {
	found := 0
	for _, source := range sources {
		if size, err := source(); err == nil && size > 0 && (found == 0 || size < uint64(found)) {
			found = int(min(size, math.MaxInt))
		}
	}
	return cmp.Or(found, assumed)
}
