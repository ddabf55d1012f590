package fleet

import (
	"strings"

	"github.com/weft-mcp/weft/host"
	"github.com/weft-mcp/weft/protocol"
)

// taskModes lets only the tools that the operator has named wait for a device, since a late command can do harm.
func (f *fleet) taskModes() protocol.TaskModes {
	modes := protocol.TaskModes{}
	for _, name := range f.options.Queued {
		if tool, ok := strings.CutPrefix(name, protocol.FullName(f.kind, "")); ok {
			modes[tool] = protocol.TaskOptional
		}
	}
	return modes
}

// isAwake is false only for a call to one known device that is not online. Any other call can have its answer now.
func (f *fleet) isAwake(call *host.Call) bool {
	arguments := call.Request.Params.Object("arguments")
	if member(arguments, devicesArgument) != nil {
		return true
	}
	d, err := f.single(call.Caller, protocol.Text(member(arguments, deviceArgument)))
	f.mu.Lock()
	defer f.mu.Unlock()
	return err != nil || d.state == online
}
