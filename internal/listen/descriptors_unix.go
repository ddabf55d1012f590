//go:build unix

package listen

import (
	"math"

	"golang.org/x/sys/unix"
)

// descriptors returns how many files and sockets the process may have open. Go has raised that to the hard limit.
func descriptors() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
