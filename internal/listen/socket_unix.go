//go:build unix

package listen

import "syscall"

const errNobodyListens = syscall.ECONNREFUSED

// ownerOnly closes new files to others until restore. A chmod afterwards would leave a moment to connect in.
func ownerOnly() (restore func()) {
	previous := syscall.Umask(0o177)
	return func() { syscall.Umask(previous) }
}
