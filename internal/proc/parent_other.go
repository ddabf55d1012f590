//go:build !linux

package proc

import "os/exec"

// dieWithParent has no counterpart beyond Linux.
func dieWithParent(*exec.Cmd) {}
