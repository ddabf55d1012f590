package proc

import (
	"os/exec"
	"syscall"
)

// dieWithParent keeps a crash or a timeout of the parent from leaving processes behind.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}
