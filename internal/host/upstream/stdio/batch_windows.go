package stdio

import (
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// startProgram starts a command that has its SysProcAttr. A batch file gets the system's own cmd.exe.
func startProgram(cmd *exec.Cmd) error {
	if batchFile.MatchString(cmd.Path) {
		system, err := windows.GetSystemDirectory()
		if err != nil {
			return err
		}
		cmd.SysProcAttr.CmdLine, err = batchCommandLine(cmd.Path, cmd.Args[1:])
		if err != nil {
			return err
		}
		cmd.Path = filepath.Join(system, "cmd.exe")
	}
	return cmd.Start()
}
