package edge

import (
	"context"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/policy"
	"github.com/weft-mcp/weft/protocol"
)

// Manager is the service protocol.ManagerService. Each edge serves it by itself, and the rules show it only to admins.
type Manager struct {
	// Tools is the JSON array of their definitions.
	Tools []byte
	// Call returns the result of one of them.
	Call func(ctx context.Context, by *policy.Identity, tool string, arguments protocol.Object) protocol.Object
}

// service returns the manager as the catalog would list it, or nil for a nil one.
func (m *Manager) service() (*catalog.Service, error) {
	if m == nil {
		return nil, nil
	}
	tools, err := protocol.Validate(m.Tools)
	if err != nil {
		return nil, err
	}
	manifest, err := catalog.ParseManifest(protocol.ManagerService, protocol.Marshal(bus.Manifest{Legacy: bus.Offer{
		protocol.MethodInitialize:             protocol.Object(`{"capabilities":{"tools":{}}}`).With("serverInfo", version.Implementation),
		protocol.Lists[protocol.Tools].Method: protocol.Object(nil).With("tools", tools),
	}}))
	return &catalog.Service{Name: protocol.ManagerService, Manifest: manifest}, err
}

// serve stands in for a worker. Only a request that was resolved to one of the tools has an entry.
func (m *Manager) serve(ctx context.Context, caller *Caller, to route, request *protocol.Message) (*protocol.Message, error) {
	if to.entry == nil || request.Method != protocol.MethodCallTool {
		return nil, protocol.Errorf(protocol.CodeMethodNotFound, "the service %q has only tools", to.service)
	}
	return request.Reply(m.Call(ctx, caller.Identity, to.entry.Name, request.Params.Object("arguments"))), nil
}

// ID returns the id by which the other edges know this one.
func (e *Edge) ID() string { return e.edges.Self }

// Catalog returns all services, whatever the rules say of them.
func (e *Edge) Catalog() *catalog.Snapshot { return e.catalog.Snapshot() }

// IsDraining reports whether Drain was called.
func (e *Edge) IsDraining() bool {
	select {
	case <-e.draining:
		return true
	default:
		return false
	}
}

// Forget unlists a service that has no instance, on every edge. It reports whether it is gone.
func (e *Edge) Forget(ctx context.Context, service string) bool {
	return e.catalog.Forget(ctx, service)
}

// Ask sends one instance a request in the fabric's own name, past the rules and the observers, and returns the result.
func (e *Edge) Ask(ctx context.Context, in *catalog.Instance, method string, params protocol.Object) (protocol.Object, error) {
	caller := &bus.Caller{Client: protocol.Client{Revision: protocol.Legacy.Newest(), Info: version.Implementation}}
	request := bus.Request{Caller: caller, Message: protocol.NewRequest([]byte("1"), method, params), Lease: 10 * time.Second}
	response, err := e.dispatcher.Call(ctx, in.Target, request, bus.Discard{})
	if err != nil {
		return nil, err
	}
	return response.Result, response.Err()
}

// ToolsIn counts the tools that a view selects, before any role narrows it.
func (e *Edge) ToolsIn(selection *policy.View) (n int) {
	for _, service := range e.Catalog().Services {
		if service.Manifest != nil {
			for _, entry := range service.Manifest.Listings[protocol.Modern].Lists[protocol.Tools].Entries {
				if selection.Selects(entryItem(entry)) {
					n++
				}
			}
		}
	}
	return n
}
