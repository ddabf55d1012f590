package tasking

import (
	"context"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/protocol"
)

// needsLegacyTask reports whether a legacy server runs the tool only as a task, and the client has not asked for one.
func (b *Backend) needsLegacyTask(request *protocol.Message) bool {
	return b.hasLegacyTasks.Load() && b.legacyTasks.Contains(request.Text("name")) && request.Get("task") == nil
}

// noteLegacyTasks reads any caller's list, since a server may show such a tool only to some.
func (b *Backend) noteLegacyTasks(offer bus.Offer) {
	for name, tool := range tools(offer) {
		if tool.Object("execution").Text("taskSupport") == "required" {
			b.legacyTasks.Add(name, struct{}{})
			b.hasLegacyTasks.Store(true)
		} else {
			b.legacyTasks.Remove(name)
		}
	}
}

// callLegacy runs a tool as a task of revision 2025-11-25, whose tasks/result waits for the end.
func (b *Backend) callLegacy(ctx context.Context, call *host.Call) (*protocol.Message, error) {
	response, err := b.send(ctx, call, protocol.MethodCallTool, call.Request.Params.With("task", []byte("{}")))
	if err != nil || response.Object("task") == nil {
		return response, err
	}
	id := response.Object("task").Text("taskId")
	response, err = b.send(ctx, call, "tasks/result", taskParams(id))
	if err != nil {
		return nil, b.giveUp(ctx, call, id, err)
	}
	return response, nil
}
