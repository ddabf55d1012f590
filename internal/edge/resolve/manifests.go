package resolve

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/protocol"
)

const (
	maxCallerManifests = 16_384
	// manifestLifetime bounds how long an edge that missed an event shows old lists.
	manifestLifetime = time.Minute
	fetchTimeout     = 10 * time.Second
)

// Manifest returns a service's manifest for this caller. If that cannot be had, it returns the common one beside the error.
func (r *Resolver) Manifest(ctx context.Context, caller *call.Caller, service *catalog.Service) (*catalog.Manifest, error) {
	if !service.Manifest.PerCaller {
		return service.Manifest, nil
	}
	return r.manifests.get(ctx, caller, service, nil)
}

// DropManifests forgets the lists that a service gave to some callers, when it says that they have changed.
func (r *Resolver) DropManifests(service string, audience bus.Audience) {
	m := r.manifests
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drops++
	for _, key := range m.byCaller.Keys() {
		if key.service == service && audience.Includes(key.Audience) {
			m.byCaller.Remove(key)
		}
	}
}

// callerManifests caches the manifests of services whose lists depend on the caller.
type callerManifests struct {
	router *route.Router

	mu       sync.Mutex
	byCaller *recent.Shared[callerKey, cachedManifest]
	// byDigest lets callers with equal lists share one copy.
	byDigest *simplelru.LRU[string, *catalog.Manifest]
	drops    uint64
}

// callerKey is all that a server may take into account when it lists.
type callerKey struct {
	service string
	bus.Audience
	revision, capabilities, rights string
}

type cachedManifest struct {
	manifest *catalog.Manifest
	// common and announced are the service's, at the time of the fetch.
	common    *catalog.Manifest
	announced [3]uint64
	fetched   time.Time
}

func (c cachedManifest) isCurrent(service *catalog.Service) bool {
	return c.common == service.Manifest && c.announced == service.Announced && time.Since(c.fetched) < manifestLifetime
}

func newCallerManifests(router *route.Router) *callerManifests {
	return &callerManifests{
		router: router,
		byCaller: recent.NewShared(maxCallerManifests, func(key callerKey, _ cachedManifest) (string, int) {
			return key.User, 1 + len(key.capabilities)>>10
		}),
		byDigest: recent.New[string, *catalog.Manifest](256),
	}
}

func keyOf(caller *call.Caller, service string) callerKey {
	rights := strings.Join(caller.Identity.Roles, " ") + "\n" + strings.Join(caller.Identity.Scopes, " ")
	if selectors := caller.Selectors(call.ServiceTarget(service).Item); selectors != nil {
		rights += string(protocol.Marshal(selectors))
	}
	return callerKey{service, caller.Audience(), caller.Client.Revision, string(caller.Client.Capabilities), rights}
}

// get is Resolver.Manifest. Where instances differ, it asks one that has the wanted entry, unless that is nil.
func (m *callerManifests) get(ctx context.Context, caller *call.Caller, service *catalog.Service, wanted *catalog.Entry) (*catalog.Manifest, error) {
	key := keyOf(caller, service.Name)
	m.mu.Lock()
	cached, ok := m.byCaller.Get(key)
	drops := m.drops
	m.mu.Unlock()
	isDown := !service.DownSince.IsZero()
	switch {
	case ok && (isDown || cached.isCurrent(service)):
		return cached.manifest, nil
	case isDown:
		return service.Manifest, route.NoInstance(service.Name, service)
	case wanted == nil:
		wanted = newestRareTool(service, caller.Era())
	}

	manifest, err := m.fetch(ctx, caller, service.Name, wanted)
	if err != nil {
		m.router.Log.Debug("cannot get a caller's own lists", "service", service.Name, "cause", err)
		return service.Manifest, cannotList(service.Name, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.drops == drops { // Otherwise it may be out of date already.
		m.byCaller.Add(key, cachedManifest{manifest, service.Manifest, service.Announced, time.Now()})
	}
	return manifest, nil
}

// newestRareTool returns a tool that only some instances have, as in a rolling deploy, or nil.
// Asking by it shows the caller the new version, and pins an isolated caller there.
func newestRareTool(service *catalog.Service, era protocol.Era) *catalog.Entry {
	versions := map[*catalog.Manifest]bool{}
	for _, instance := range service.Instances {
		if instance.TakesCalls() {
			versions[instance.Manifest] = true
		}
	}
	if len(versions) < 2 {
		return nil
	}
	for _, tool := range service.Manifest.Listings[era].Lists[protocol.Tools].Entries {
		having := 0
		for version := range versions {
			if version.Has(tool, era) {
				having++
			}
		}
		if 0 < having && having < len(versions) {
			return tool
		}
	}
	return nil
}

// cannotList words the failure for a call that needed the lists, and so never ran.
func cannotList(service string, err error) error {
	cause := protocol.AsError(err)
	if cause.Code == protocol.CodeUnavailable {
		return protocol.Failuref(protocol.Unavailable, "%s", cause.Message)
	}
	return protocol.Failuref(protocol.Unavailable, "the service %q has not listed what it offers you; the call did not run, so try again later", service)
}

func (m *callerManifests) fetch(ctx context.Context, caller *call.Caller, service string, wanted *catalog.Entry) (*catalog.Manifest, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	describe := &call.Call{
		Caller: caller, Request: protocol.NewRequest([]byte("1"), bus.MethodDescribe, nil),
		Target: call.ServiceTarget(service), Route: call.Route{Repeatable: true},
	}
	describe.Target.Entry = wanted
	response, err := m.router.Forward(ctx, describe)
	if err == nil {
		err = response.Err()
	}
	if err != nil {
		return nil, err
	}
	key := service + " " + protocol.Digest(response.Result)
	m.mu.Lock()
	manifest, ok := m.byDigest.Get(key)
	m.mu.Unlock()
	if ok {
		return manifest, nil
	}
	manifest, err = catalog.ParseManifest(service, response.Result)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.byDigest.Add(key, manifest)
	return manifest, nil
}
