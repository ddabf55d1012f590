// Package version says which Weft, and which process, this is.
package version

import (
	"os"
	"runtime/debug"
	"strconv"

	"github.com/weft-mcp/weft/protocol"
)

const module = "github.com/weft-mcp/weft"

// release is set by the linker, in archives and images.
var release string

// String returns the version of the Weft module in this program.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "dev"
}

// Implementation is how Weft names itself to MCP clients and servers.
var Implementation = protocol.Object(`{"name":"weft"}`).WithText("version", String())

// Process names this process for an operator, as HOST:PID.
func Process() string {
	host, _ := os.Hostname() // The id alone still helps.
	return host + ":" + strconv.Itoa(os.Getpid())
}
