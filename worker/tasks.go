package worker

import "github.com/weft-mcp/weft/protocol"

// TaskModes holds, by the name of a tool, when its calls become tasks.
type TaskModes = protocol.TaskModes

// The modes. Tasks of the first two wait for a service that has no worker, and keep it listed.
const (
	TaskOptional = protocol.TaskOptional // at once, for a client with the Tasks extension
	TaskRequired = protocol.TaskRequired // at once, and other clients are refused
	TaskNever    = protocol.TaskNever
)
