package resolve

import (
	"context"
	"errors"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/compress"
	"github.com/weft-mcp/weft/internal/edge/view"
	"github.com/weft-mcp/weft/protocol"
)

// resolveCompressed is for tools/call at a compressed endpoint, which has five tools.
// Two stand for a call of another tool. Three only look tools up, and so have a target with no service.
func (r *Resolver) resolveCompressed(ctx context.Context, c *call.Call, v view.View) error {
	name := c.Request.Text("name")
	switch name {
	case compress.InvokeTool, compress.InvokeReadTool:
		return asMistake(r.unwrap(ctx, c, v))
	case compress.SearchTools, compress.ListTools, compress.GetToolSchema:
		c.Target.Name = name
		return nil
	}
	return &call.Refusal{Outcome: call.Unknown, Err: protocol.Errorf(protocol.CodeInvalidParams,
		"unknown tool %.200q; this endpoint is compressed, so use %s and %s", name, compress.SearchTools, compress.InvokeTool)}
}

// unwrap turns an invocation into the call that it stands for. All else in
// its params stays, so progress, questions and their answers work as in a direct call.
func (r *Resolver) unwrap(ctx context.Context, c *call.Call, v view.View) error {
	outer := c.Request.Object("arguments")
	entry, err := r.namedTool(ctx, c.Caller, v, outer)
	if err != nil {
		return err
	}
	c.Target = call.EntryTarget(entry)
	if c.Request.Text("name") == compress.InvokeReadTool && !entry.ReadOnly {
		return &call.Refusal{Outcome: call.Denied, Err: protocol.Errorf(protocol.CodeInvalidParams,
			"the tool %q is not read-only, and did not run; use %s", outer.Text("tool"), compress.InvokeTool)}
	}
	inner, err := compress.ToolArguments(outer)
	if err != nil {
		return err
	}
	c.Request = c.Request.WithParams(c.Request.Params.With("arguments", inner).WithText("name", entry.Name))
	return nil
}

func (r *Resolver) namedTool(ctx context.Context, caller *call.Caller, v view.View, arguments protocol.Object) (*catalog.Entry, error) {
	name, err := compress.ToolName(arguments)
	if err != nil {
		return nil, err
	}
	return r.entry(ctx, caller, v, protocol.Tools, name)
}

// asMistake lets the model see an error in the arguments that it wrote.
func asMistake(err error) error {
	if err != nil && protocol.AsError(err).Code == protocol.CodeInvalidParams {
		return call.Mistake{Err: err}
	}
	return err
}

// ServeLookups is the interceptor that answers the tools of a compressed endpoint which only tell of other tools.
func (r *Resolver) ServeLookups(next call.Handler) call.Handler {
	return func(ctx context.Context, c *call.Call) (*protocol.Message, error) {
		if c.Target.Service != "" {
			return next(ctx, c)
		}
		text, err := r.lookUp(ctx, c)
		if refusal, ok := errors.AsType[*call.Refusal](err); ok {
			err = &call.Refusal{Outcome: refusal.Outcome, Err: refusal.Err} // The record must not read as if the named tool had been called.
		}
		if err != nil {
			return nil, asMistake(err)
		}
		return c.Reply(protocol.ToolText(text)), nil
	}
}

func (r *Resolver) lookUp(ctx context.Context, c *call.Call) (string, error) {
	v, err := r.View(c.Caller)
	if err == nil && c.Target.Name != compress.GetToolSchema {
		v, err = r.awaitStarting(ctx, c.Caller, v)
	}
	if err != nil {
		return "", err
	}
	arguments := c.Request.Object("arguments")
	switch c.Target.Name {
	case compress.SearchTools:
		return r.withLists(ctx, c.Caller, v, protocol.Tools).ToolIndex().Search(arguments)
	case compress.ListTools:
		return r.withLists(ctx, c.Caller, v, protocol.Tools).ToolIndex().List(arguments)
	}
	entry, err := r.namedTool(ctx, c.Caller, v, arguments)
	if err != nil {
		return "", err
	}
	return string(v.Definition(entry).Without("icons", "_meta")), nil
}
