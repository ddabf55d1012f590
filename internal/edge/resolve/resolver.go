// Package resolve finds what a request is for. It makes the caller's view, and does the I/O that a view
// cannot: it waits for a service that is starting, and fetches the lists that depend on the caller.
package resolve

import (
	"context"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/edge/view"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/protocol"
)

// serviceWait is how long a request to a service's own endpoint waits for the first beat
// of a worker that was started at the same moment as its client.
const serviceWait = 2 * time.Second

// Resolver is safe for concurrent use.
type Resolver struct {
	catalog   *catalog.Catalog
	rules     *policy.Live
	manager   *catalog.Service
	cache     *view.Cache
	manifests *callerManifests
	links     *links
	startWait time.Duration
}

// New returns a resolver for the router's catalog. Manager, unless nil, is a service that the edge serves itself.
// A merged list waits up to startWait for services that are starting.
func New(conn *bus.Conn, peers *edges.Group, router *route.Router, rules *policy.Live, manager *catalog.Service, startWait time.Duration) (*Resolver, error) {
	links, err := newLinks(conn, peers)
	return &Resolver{
		catalog: router.Catalog, rules: rules, manager: manager, cache: view.NewCache(), manifests: newCallerManifests(router), links: links, startWait: startWait,
	}, err
}

// View renews the caller's identity, and returns what it sees now.
func (r *Resolver) View(caller *call.Caller) (view.View, error) {
	rules := r.rules.Current()
	if err := caller.Renew(rules); err != nil {
		return view.View{}, err
	}
	return view.New(view.Fabric{Snapshot: r.catalog.Snapshot(), Rules: rules, Manager: r.manager, Cache: r.cache}, caller)
}

// Endpoint is View for a new request. At a service's own endpoint it waits for that service, and fails unless it is in view.
func (r *Resolver) Endpoint(ctx context.Context, caller *call.Caller) (view.View, error) {
	v, err := r.View(caller)
	name := caller.Endpoint.Service
	if err != nil || name == "" || v.Service(name) != nil {
		return v, err
	}
	for began := time.Now(); v.Service(name) == nil; {
		service, deadline := v.Snapshot.Service(name), began.Add(serviceWait)
		isPermitted := v.PermitsService(name)
		if service.IsStarting() && isPermitted {
			deadline = route.Deadline(service, began)
		}
		switch {
		case awaitChange(ctx, v.Snapshot, deadline):
		case ctx.Err() != nil:
			return v, context.Cause(ctx)
		case isPermitted && (service != nil || caller.Session != nil):
			return v, route.NoInstance(name, service)
		default:
			return v, v.UnknownService()
		}
		v, err = r.View(caller)
		if err != nil {
			return v, err
		}
	}
	return v, nil
}

// awaitStarting returns the view once no service in it is starting, since many clients list only once.
// A client sends several lists in a row, so a server that hangs counts only for twice the wait of one.
func (r *Resolver) awaitStarting(ctx context.Context, caller *call.Caller, v view.View) (view.View, error) {
	for began := time.Now(); v.IsMerged(); {
		var deadline time.Time
		for _, service := range v.Snapshot.Services {
			if until := service.DownSince.Add(2 * r.startWait); service.IsStarting() && until.After(deadline) && v.PermitsService(service.Name) {
				deadline = until
			}
		}
		if latest := began.Add(r.startWait); deadline.After(latest) {
			deadline = latest
		}
		if !awaitChange(ctx, v.Snapshot, deadline) {
			break
		}
		var err error
		v, err = r.View(caller)
		if err != nil {
			return v, err
		}
	}
	return v, nil
}

// awaitChange reports whether the catalog changes before the deadline and the end of ctx.
func awaitChange(ctx context.Context, snapshot *catalog.Snapshot, deadline time.Time) bool {
	if time.Now().After(deadline) {
		return false
	}
	select {
	case <-snapshot.Replaced():
		return true
	case <-time.After(time.Until(deadline)):
	case <-ctx.Done():
	}
	return false
}

// withLists returns the view with the caller's own lists of those kinds.
func (r *Resolver) withLists(ctx context.Context, caller *call.Caller, v view.View, kinds ...protocol.Kind) view.View {
	return r.withManifests(ctx, caller, v, v.PerCaller(kinds...))
}

// withManifests asks the services all at once. One that fails shows its common lists, so that it cannot fail a merged one.
func (r *Resolver) withManifests(ctx context.Context, caller *call.Caller, v view.View, services []*catalog.Service) view.View {
	if len(services) == 0 {
		return v
	}
	manifests := make([]*catalog.Manifest, len(services))
	var group sync.WaitGroup
	for i, service := range services {
		group.Go(func() { manifests[i], _ = r.Manifest(ctx, caller, service) })
	}
	group.Wait()
	own := make(map[string]*catalog.Manifest, len(services))
	for i, service := range services {
		own[service.Name] = manifests[i]
	}
	return v.WithManifests(own)
}
