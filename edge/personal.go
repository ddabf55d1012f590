package edge

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/protocol"
)

const (
	maxPersonalManifests = 16_384
	// personalLifetime bounds how long an edge that missed an event shows old lists.
	personalLifetime = time.Minute
	personalTimeout  = 10 * time.Second
)

// personalManifests caches the manifests of services whose lists depend on the caller.
type personalManifests struct {
	mu       sync.Mutex
	byCaller *simplelru.LRU[personalKey, personalEntry]
	// byDigest lets callers with equal lists share one copy.
	byDigest *simplelru.LRU[string, *catalog.Manifest]
	drops    uint64
}

type personalKey struct {
	service string
	bus.Audience
	revision, capabilities, rights string
}

type personalEntry struct {
	manifest *catalog.Manifest
	// The entry holds while the service is as it was.
	common    *catalog.Manifest
	announced [3]uint64
	fetched   time.Time
}

func newPersonalManifests() *personalManifests {
	return &personalManifests{
		byCaller: newLRU[personalKey, personalEntry](maxPersonalManifests),
		byDigest: newLRU[string, *catalog.Manifest](256),
	}
}

func newLRU[K comparable, V any](size int) *simplelru.LRU[K, V] {
	cache, _ := simplelru.NewLRU[K, V](size, nil) // It fails only for a size below 1.
	return cache
}

// personalManifest falls back on the service's common manifest if it cannot be asked.
func (v view) personalManifest(ctx context.Context, service *catalog.Service) *catalog.Manifest {
	p, caller := v.personal, v.caller.onBus()
	key := personalKey{
		service.Name, caller.Audience, caller.Revision, string(caller.Capabilities),
		strings.Join(caller.Roles, " ") + "\n" + strings.Join(caller.Scopes, " "),
	}
	if devices := v.caller.devices(route{service: service.Name}); devices != nil {
		key.rights += string(protocol.Marshal(devices))
	}
	p.mu.Lock()
	entry, ok := p.byCaller.Get(key)
	drops := p.drops
	p.mu.Unlock()
	isDown := !service.DownSince.IsZero()
	switch {
	case ok && (isDown || entry.common == service.Manifest && entry.announced == service.Announced && time.Since(entry.fetched) < personalLifetime):
		return entry.manifest
	case isDown:
		return service.Manifest
	}

	manifest, err := v.fetchPersonal(ctx, service.Name)
	if err != nil {
		v.log.Debug("cannot get a caller's own lists", "service", service.Name, "cause", err)
		return service.Manifest
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drops == drops { // Otherwise it may be out of date already.
		p.byCaller.Add(key, personalEntry{manifest, service.Manifest, service.Announced, time.Now()})
	}
	return manifest
}

func (v view) fetchPersonal(ctx context.Context, service string) (*catalog.Manifest, error) {
	ctx, cancel := context.WithTimeout(ctx, personalTimeout)
	defer cancel()
	request := protocol.NewRequest([]byte("1"), bus.MethodDescribe, nil)
	response, err := v.forward(ctx, v.caller, route{service: service, repeatable: true}, request, noSink{})
	if err == nil {
		err = response.Err()
	}
	if err != nil {
		return nil, err
	}
	p, key := v.personal, service+" "+protocol.Digest(response.Result)
	p.mu.Lock()
	manifest, ok := p.byDigest.Get(key)
	p.mu.Unlock()
	if ok {
		return manifest, nil
	}
	if manifest, err = catalog.ParseManifest(service, response.Result); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.byDigest.Add(key, manifest)
	return manifest, nil
}

func (p *personalManifests) drop(service string, audience bus.Audience) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drops++
	for _, key := range p.byCaller.Keys() {
		if key.service == service && audience.Includes(key.Audience) {
			p.byCaller.Remove(key)
		}
	}
}
