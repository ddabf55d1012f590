package protocol

import (
	"bytes"
	"fmt"
)

// The Tasks extension.
const (
	extensionTasks   = "io.modelcontextprotocol/tasks"
	MethodGetTask    = "tasks/get"
	MethodUpdateTask = "tasks/update"
	MethodCancelTask = "tasks/cancel"
	NotifyTask       = "notifications/tasks"
)

// TaskMode says when the calls of a tool become tasks. The zero mode leaves that to the edge.
type TaskMode string

// The modes.
const (
	TaskOptional TaskMode = "optional" // at once, if the client can follow a task
	TaskRequired TaskMode = "required" // at once, and other clients are refused
	TaskNever    TaskMode = "never"
)

// IsImmediate reports whether a call is stored before it starts, and so can wait for its service.
func (m TaskMode) IsImmediate() bool { return m == TaskOptional || m == TaskRequired }

// TaskModes holds the modes of a service's tools, by the server's own names.
type TaskModes map[string]TaskMode

// Check fails for an unknown mode.
func (modes TaskModes) Check() error {
	for tool, mode := range modes {
		if !mode.IsImmediate() && mode != TaskNever {
			return fmt.Errorf("the task mode of %.80q must be optional, required or never, not %.40q", tool, mode)
		}
	}
	return nil
}

// WithTasks returns capabilities that declare the extension.
func WithTasks(capabilities Object) Object {
	return capabilities.With("extensions", capabilities.Object("extensions").WithDefault(extensionTasks, []byte("{}")))
}

// HasTasks reports whether capabilities declare the extension.
func HasTasks(capabilities Object) bool {
	return bytes.Contains(capabilities, []byte("tasks")) && capabilities.Object("extensions").Object(extensionTasks) != nil
}

// TakesTasks reports whether the client can follow a task.
func (c *Client) TakesTasks() bool { return c.Era() == Modern && HasTasks(c.Capabilities) }

// WithoutTasks returns the same client, less the extension.
func (c Client) WithoutTasks() *Client {
	if c.TakesTasks() {
		c.Capabilities = c.Capabilities.With("extensions", c.Capabilities.Object("extensions").Without(extensionTasks))
	}
	return &c
}

// ErrNeedsTasks refuses a client that has not declared the extension.
var ErrNeedsTasks = &Error{
	Code:    CodeMissingCapability,
	Message: "this request needs a client of revision " + Revision20260728 + " that declares the extension " + extensionTasks,
	Data:    Object(nil).With("requiredCapabilities", WithTasks(nil)),
}

// IsTask reports whether a response is the handle of a task.
func (m *Message) IsTask() bool { return m.Text("resultType") == "task" }
