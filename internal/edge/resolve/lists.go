package resolve

import (
	"context"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/view"
	"github.com/weft-mcp/weft/protocol"
)

// ServeLists is the interceptor that answers server/discover and the lists, from the catalog.
func (r *Resolver) ServeLists(next call.Handler) call.Handler {
	return func(ctx context.Context, c *call.Call) (*protocol.Message, error) {
		if _, isList := protocol.KindListedBy(c.Request.Method); isList || c.Request.Method == protocol.MethodDiscover {
			return r.serveList(ctx, c)
		}
		return next(ctx, c)
	}
}

func (r *Resolver) serveList(ctx context.Context, c *call.Call) (*protocol.Message, error) {
	v, err := r.Endpoint(ctx, c.Caller)
	if err != nil {
		return nil, err
	}
	kind, isList := protocol.KindListedBy(c.Request.Method)
	if !isList {
		return c.Request.Reply(r.Hello(ctx, c.Caller, v)), nil
	}
	v, err = r.awaitStarting(ctx, c.Caller, v)
	if err != nil {
		return nil, err
	}
	page, err := r.withLists(ctx, c.Caller, v, kind).List(kind, c.Request.Get("cursor"))
	return c.Request.Reply(page), err
}

// Hello returns the result of the caller's handshake, less a legacy one's revision. The view must be from Endpoint.
func (r *Resolver) Hello(ctx context.Context, caller *call.Caller, v view.View) protocol.Object {
	if service := v.Service(caller.Endpoint.Service); service != nil && service.Manifest.PerCaller {
		v = r.withManifests(ctx, caller, v, []*catalog.Service{service})
	}
	return v.Hello()
}

// Capabilities returns what a service declares to the caller.
func (r *Resolver) Capabilities(ctx context.Context, caller *call.Caller, service *catalog.Service) protocol.Object {
	manifest, _ := r.Manifest(ctx, caller, service) // The common one will do.
	return manifest.Listings[caller.Era()].Capabilities()
}
