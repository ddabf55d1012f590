package listen

import "syscall"

const errNobodyListens = syscall.Errno(10061) // WSAECONNREFUSED

// ownerOnly has nothing to do, since on Windows a socket takes the access list of its directory.
func ownerOnly() (restore func()) { return func() {} }
