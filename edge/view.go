package edge

import (
	"context"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/protocol"
)

// serviceWait is how long a request to a service's own endpoint waits for a
// worker that was started at the same moment as its client.
const serviceWait = 2 * time.Second

// view is what one caller sees at one endpoint at one moment. Lists and the
// resolution of names both come from its listings, so they cannot disagree.
type view struct {
	*Edge
	caller   *Caller
	snapshot *catalog.Snapshot
}

func (e *Edge) currentView(caller *Caller) view { return view{e, caller, e.catalog.Snapshot()} }

// view returns the caller's view. It fails for the endpoint of a service that does not exist.
func (e *Edge) view(ctx context.Context, caller *Caller) (view, error) {
	v, name := e.currentView(caller), caller.Endpoint.Service
	if caller.Endpoint.View != "" || caller.Identity.Rights() != nil && !caller.Identity.Rights().AllowsAll() {
		return v, protocol.Errorf(protocol.CodeNoEndpoint, "this edge does not apply roles and views yet")
	}
	if name == "" || v.service(name) != nil {
		return v, nil
	}
	deadline := time.After(serviceWait)
	for v.service(name) == nil {
		select {
		case <-v.snapshot.Replaced():
			v = e.currentView(caller)
		case <-ctx.Done():
			return v, context.Cause(ctx)
		case <-deadline:
			if service := v.snapshot.Service(name); service != nil || caller.Session != nil {
				return v, noInstance(name, service)
			}
			var names []string
			for _, service := range (view{e, &Caller{Identity: caller.Identity}, v.snapshot}).services() {
				names = append(names, service.Name)
			}
			return v, protocol.Errorf(protocol.CodeNoEndpoint, "there is no service %.80q%s", name, suggest(name, names))
		}
	}
	return v, nil
}

func (v view) isMerged() bool { return v.caller.Endpoint.Service == "" }

// service returns the service of that name if it is in view, or nil.
func (v view) service(name string) *catalog.Service {
	service := v.snapshot.Service(name)
	if service == nil || service.Manifest == nil || !v.isMerged() && name != v.caller.Endpoint.Service {
		return nil
	}
	return service
}

// services returns those in view, sorted by name.
func (v view) services() []*catalog.Service {
	if !v.isMerged() {
		if service := v.service(v.caller.Endpoint.Service); service != nil {
			return []*catalog.Service{service}
		}
		return nil
	}
	services := make([]*catalog.Service, 0, len(v.snapshot.Services))
	for _, service := range v.snapshot.Services {
		if v.service(service.Name) != nil {
			services = append(services, service)
		}
	}
	return services
}

// manifest returns the service's manifest for this caller.
func (v view) manifest(ctx context.Context, service *catalog.Service) *catalog.Manifest {
	if service.Manifest.PerCaller {
		return v.personalManifest(ctx, service)
	}
	return service.Manifest
}

func (v view) listing(ctx context.Context, service *catalog.Service) *catalog.Listing {
	return v.manifest(ctx, service).Listings[v.caller.era()]
}

// offering is one service's list of one kind, as this caller gets it.
type offering struct {
	service *catalog.Service
	list    *catalog.List
	digest  string // of the caller's own manifest, if the list comes from one
}

// offerings returns the list of each service in view. It asks those whose lists
// depend on the caller, all at once.
func (v view) offerings(ctx context.Context, kind protocol.Kind) []offering {
	services := v.services()
	offerings := make([]offering, len(services))
	var group sync.WaitGroup
	for i, service := range services {
		offerings[i] = offering{service: service, list: service.Manifest.Listings[v.caller.era()].Lists[kind]}
		// Asking an isolated service may start a process, which a list that it lacks is not worth.
		if service.Manifest.PerCaller && (service.Manifest.Isolation == bus.Shared || offerings[i].list.Frame != nil) {
			group.Go(func() {
				own := v.manifest(ctx, service)
				offerings[i].list, offerings[i].digest = own.Listings[v.caller.era()].Lists[kind], own.Digest
			})
		}
	}
	group.Wait()
	return offerings
}

// isPrivate reports whether what the service returns may depend on who asks.
func (v view) isPrivate(service *catalog.Service) bool {
	return v.Policy().RequiresAuth() || service.Manifest.PerCaller || service.Manifest.Isolation != bus.Shared
}

// withCaching gives a cacheable result the hints that the modern era requires,
// and keeps shared caches from storing a private one.
func (v view) withCaching(result protocol.Object, isPrivate bool) protocol.Object {
	scope := result.Text("cacheScope")
	if v.caller.era() == protocol.Modern {
		if result.Text("resultType") == "input_required" {
			return result
		}
		result = result.WithDefault("ttlMs", []byte("0")).WithDefault("resultType", []byte(`"complete"`))
		isPrivate = isPrivate || scope == ""
	} else if scope == "" {
		return result
	}
	if isPrivate && scope != "private" {
		return result.WithText("cacheScope", "private")
	}
	return result
}
