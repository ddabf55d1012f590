package route

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/sessions"
)

// Choose returns an instance of the service for a call, other than those excluded, or nil if there is none just now.
func (r *Router) Choose(ctx context.Context, c *call.Call, service *catalog.Service, excluded []*bus.Target) (*bus.Target, error) {
	if service == nil || service.Manifest == nil {
		return nil, nil
	}
	id := c.Route.Instance
	if id == "" {
		chosen := lessLoaded(service, c.Target.Entry, c.Caller.Era(), excluded)
		if service.Manifest.Isolation == bus.Shared {
			return chosen, nil
		}
		var err error
		id, err = r.pinned(ctx, c, service, chosen)
		if err != nil {
			return nil, sessions.Failure(err)
		}
	}
	if instance := service.Instance(id); instance != nil && !slices.Contains(excluded, instance.Target) {
		return instance.Target, nil
	}
	return nil, nil
}

// lessLoaded compares two instances at random. That is nearly as good as the least
// loaded of all, and many edges do not all rush to the same one.
func lessLoaded(service *catalog.Service, entry *catalog.Entry, era protocol.Era, excluded []*bus.Target) *bus.Target {
	candidates := make([]*catalog.Instance, 0, 16)
	for i := range service.Instances {
		instance := &service.Instances[i]
		if !instance.TakesCalls() || slices.Contains(excluded, instance.Target) || !offers(service, instance, entry, era) {
			continue
		}
		// One that missed a beat is a last resort.
		if len(candidates) > 0 && candidates[0].Quiet != instance.Quiet {
			if instance.Quiet {
				continue
			}
			candidates = candidates[:0]
		}
		candidates = append(candidates, instance)
	}
	switch n := len(candidates); n {
	case 0:
		return nil
	case 1:
		return candidates[0].Target
	default:
		i := rand.IntN(n)
		a, b := candidates[i], candidates[(i+1+rand.IntN(n-1))%n]
		if costsMore(a, b) {
			return b.Target
		}
		return a.Target
	}
}

// costsMore weighs costs by capacity, but gives idle instances equal chances.
func costsMore(a, b *catalog.Instance) bool {
	costA, costB := a.Cost(), b.Cost()
	if a.Capacity > 0 && b.Capacity > 0 && a.Load()+b.Load() > 0 {
		return costA*int64(b.Capacity) > costB*int64(a.Capacity)
	}
	return costA > costB
}

// offers reports whether an instance has an entry, since in a rolling deploy some do not.
// An entry that only some callers see is in no common manifest, and may be on any instance.
func offers(service *catalog.Service, instance *catalog.Instance, entry *catalog.Entry, era protocol.Era) bool {
	return entry == nil || instance.Manifest.Has(entry, era) || service.Manifest.PerCaller && !service.Manifest.Has(entry, era)
}

// pinned returns the id of the instance that holds the state of an isolated caller. If there is none, the candidate becomes it.
func (r *Router) pinned(ctx context.Context, c *call.Call, service *catalog.Service, candidate *bus.Target) (string, error) {
	var candidateID string
	if candidate != nil {
		candidateID = candidate.Instance
	}
	isUsable := func(id string) bool {
		instance := service.Instance(id)
		// While no other instance can serve, the caller keeps one whose server has failed, since that may come back with its state.
		return instance != nil && !instance.Draining && (instance.Problem == "" || candidate == nil)
	}
	owner := service.Manifest.Isolation.Owner(&bus.Caller{Audience: c.Caller.Audience()})
	id, err := r.Pins.Resolve(ctx, service.Name, owner, isUsable, candidateID)
	if err == nil && id != "" && c.Route.UsesState && c.Caller.Session != nil {
		err = r.recordInstance(ctx, c.Caller.Session, service.Name, id)
	}
	return id, err
}

// recordInstance stores where a session's state is. It fails once if that has changed.
func (r *Router) recordInstance(ctx context.Context, session *sessions.Session, service, instance string) error {
	if session.Instances[service] == instance {
		return nil
	}
	previous, err := r.Sessions.RecordInstance(ctx, session.ID, service, instance)
	if err == nil && previous != "" && previous != instance {
		return protocol.Failuref(protocol.StateLost,
			"the server behind %q was restarted and has lost this session's state; the call did not run, and the next goes to a fresh server", service)
	}
	return err
}
