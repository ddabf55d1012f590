package edge

import (
	"context"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

// call serves a request that a worker must answer.
func (v view) call(ctx context.Context, request *protocol.Message, sink Sink) (*protocol.Message, error) {
	if session := v.caller.Session; session != nil {
		var running *runningCall
		ctx, running = v.running.add(ctx, session.ID, request.ID)
		defer v.running.remove(running)
	}
	switch request.Method {
	case protocol.MethodCallTool:
		return v.callNamed(ctx, protocol.Tools, request, sink)
	case protocol.MethodGetPrompt:
		return v.callNamed(ctx, protocol.Prompts, request, sink)
	case protocol.MethodReadResource:
		return v.readResource(ctx, request, sink)
	case protocol.MethodComplete:
		return v.complete(ctx, request, sink)
	}
	if v.isMerged() {
		return nil, protocol.Errorf(protocol.CodeMethodNotFound,
			"unknown method %.80q; a service's own methods are at /services/<name>/mcp", request.Method)
	}
	return v.send(ctx, route{service: v.caller.Endpoint.Service}, request, sink)
}

// send forwards a client's own request. A retry goes to the instance that its requestState names.
func (v view) send(ctx context.Context, to route, request *protocol.Message, sink Sink) (*protocol.Message, error) {
	to.usesState = true
	if v.caller.era() == protocol.Modern {
		if ref, ok := bus.ParseRef(request.Params.Text("requestState")); ok && ref.Service == to.service {
			to.instance, to.repeatable = ref.Instance, false
		}
	}
	return v.forward(ctx, v.caller, to, request, sink)
}

func (v view) callNamed(ctx context.Context, kind protocol.Kind, request *protocol.Message, sink Sink) (*protocol.Message, error) {
	name := request.Params.Text("name")
	entry, err := v.resolveName(ctx, kind, name)
	if err != nil {
		return nil, err
	}
	if v.caller.Header != nil && v.caller.era() == protocol.Modern {
		for _, param := range entry.Mirrored {
			if err := param.Check(v.caller.Header[param.Header], request.Params.Object("arguments")); err != nil {
				return nil, err
			}
		}
	}
	if name != entry.Name {
		request = request.WithParams(request.Params.WithText("name", entry.Name))
	}
	return v.send(ctx, route{service: entry.Service, entry: entry, repeatable: entry.ReadOnly || kind == protocol.Prompts}, request, sink)
}

func (v view) readResource(ctx context.Context, request *protocol.Message, sink Sink) (*protocol.Message, error) {
	resource, err := v.resolveURI(ctx, request.Params.Text("uri"))
	if err != nil {
		return nil, err
	}
	if resource.Aliased {
		request = request.WithParams(request.Params.WithText("uri", resource.URI))
	}
	service := v.service(resource.Service)
	entry := service.Manifest.Listings[v.caller.era()].Lists[protocol.Resources].Find(resource.URI)
	response, err := v.send(ctx, route{service: service.Name, entry: entry, repeatable: true}, request, sink)
	if err != nil || response.Result == nil {
		return response, err
	}
	result := response.Result
	if contents := result.Get("contents"); resource.Aliased && contents != nil {
		var renamed [][]byte
		for content := range protocol.Elements(contents) {
			renamed = append(renamed, asClientNamed(resource, content))
		}
		result = result.With("contents", protocol.Array(renamed))
	}
	return response.WithResult(v.withCaching(result, v.isPrivate(service))), nil
}

func (v view) complete(ctx context.Context, request *protocol.Message, sink Sink) (*protocol.Message, error) {
	to := route{service: v.caller.Endpoint.Service, repeatable: true}
	if !v.isMerged() {
		return v.send(ctx, to, request, sink)
	}
	ref := request.Params.Object("ref")
	switch ref.Text("type") {
	case "ref/prompt":
		entry, err := v.resolveName(ctx, protocol.Prompts, ref.Text("name"))
		if err != nil {
			return nil, err
		}
		to.service, to.entry, ref = entry.Service, entry, ref.WithText("name", entry.Name)
	case "ref/resource":
		resource, err := v.resolveURI(ctx, ref.Text("uri"))
		if err != nil {
			return nil, err
		}
		to.service, ref = resource.Service, ref.WithText("uri", resource.URI)
	default:
		return nil, protocol.Errorf(protocol.CodeInvalidParams, `the params need a "ref" of the type "ref/prompt" or "ref/resource"`)
	}
	// The merged endpoint declares completions for every service.
	if v.listing(ctx, v.service(to.service)).Capabilities().Get("completions") == nil {
		return request.Reply(protocol.Object(`{"completion":{"values":[]}}`)), nil
	}
	return v.send(ctx, to, request.WithParams(request.Params.With("ref", ref)), sink)
}
