// Package tasking is a worker's share of tasks. It publishes the tools' task modes, and looks after the tasks that a
// server runs itself:
//
//   - A client with the Tasks extension follows such a task through its edge. The wrapper only parks it, so that a drain waits (handles.go).
//   - For any other client, the wrapper follows the task, and makes it look like a plain call (modern.go, legacy.go).
package tasking

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/protocol"
)

const (
	cancelTimeout = 2 * time.Second
	// maxLegacyTasks is as many tools as a list may have.
	maxLegacyTasks = 20_000
)

// Backend sees each call in its server's era, so it belongs inside package revisions.
type Backend struct {
	host.Backend
	modes protocol.TaskModes
	log   *slog.Logger
	// hasWarned is set while the modes name a tool that the server lacks.
	hasWarned atomic.Bool
	// legacyTasks names the tools that a legacy server runs only as tasks.
	legacyTasks    *lru.Cache[string, struct{}]
	hasLegacyTasks atomic.Bool
}

// Wrap returns a backend whose tools have these modes, which must have passed their Check.
func Wrap(inner host.Backend, modes protocol.TaskModes, log *slog.Logger) *Backend {
	return &Backend{Backend: inner, modes: modes, log: log, legacyTasks: recent.NewLocked[string, struct{}](maxLegacyTasks)}
}

// Call implements host.Backend.
func (b *Backend) Call(ctx context.Context, call *host.Call) (*protocol.Message, error) {
	method, isModern := call.Request.Method, call.Caller.Era() == protocol.Modern
	switch {
	case isModern && method == protocol.MethodCallTool:
		return b.callModern(ctx, call)
	case isModern && method == protocol.MethodGetTask:
		return b.getTask(ctx, call)
	case method == protocol.MethodCallTool && b.needsLegacyTask(call.Request):
		return b.callLegacy(ctx, call)
	default:
		return b.Backend.Call(ctx, call)
	}
}

// send makes another request as part of a call.
func (b *Backend) send(ctx context.Context, call *host.Call, method string, params protocol.Object) (*protocol.Message, error) {
	other := *call
	other.Request = protocol.NewRequest(call.Request.ID, method, call.Caller.Introduce(params))
	return b.Backend.Call(ctx, &other)
}

// taskParams name a server's task in a request.
func taskParams(id string) protocol.Object { return protocol.Object(nil).WithText("taskId", id) }

// canceller returns a function that tells the server to cancel a task, even after the call that started it
// has ended. It may be kept for hours, so it holds a copy of the caller and nothing else of that call.
func (b *Backend) canceller(caller bus.Caller, id string) func(context.Context) {
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer cancel()
		call := host.NewProbe(&caller)
		call.Request = protocol.NewRequest([]byte("1"), protocol.MethodCancelTask, caller.Introduce(taskParams(id)))
		_, _ = b.Backend.Call(ctx, call) // Nobody is left to tell of a failure.
	}
}

// giveUp cancels a task that can no longer be followed. The task has started,
// so a cause that would promise a client that nothing ran is replaced.
func (b *Backend) giveUp(ctx context.Context, call *host.Call, id string, cause error) error {
	b.canceller(*call.Caller, id)(ctx)
	if errors.Is(cause, host.ErrNotStarted) || errors.Is(cause, host.ErrWrongEra) || protocol.AsError(cause).Reason != "" && ctx.Err() == nil {
		return protocol.Failuref(protocol.OutcomeUnknown, "the server's task could not be followed (%v); it may have taken effect", cause)
	}
	return cause
}
