package route

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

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
	var target *bus.Target
	switch {
	case c.Route.Instance != "":
		if instance := service.Instance(c.Route.Instance); instance != nil {
			target = instance.Target
		}
	case service.Manifest.Isolation == bus.Shared:
		return lessLoaded(service, c.Target.Entry, c.Caller.Era(), excluded), nil
	default:
		var err error
		target, err = r.pinned(ctx, c, service, excluded)
		if err != nil {
			return nil, sessions.Failure(err)
		}
	}
	if slices.Contains(excluded, target) {
		return nil, nil
	}
	return target, nil
}

// IsGone reports whether an instance, which was in use at that time, is out of every edge's reach.
// That this edge does not hear it may only mean that a route of the bus is cut.
func (r *Router) IsGone(at bus.Address, inUse time.Time) bool {
	service := r.Catalog.Snapshot().Service(at.Service)
	return service.Instance(at.Instance) == nil && (hasLeft(service, at.Instance) || r.Roster.IsGone(at, inUse))
}

// needsGoneInstance reports whether only one instance can take a call, and that is gone.
func (r *Router) needsGoneInstance(c *call.Call) bool {
	return c.Route.Instance != "" && r.IsGone(bus.Address{Service: c.Target.Service, Instance: c.Route.Instance}, time.Time{})
}

// hasLeft reports whether an instance of a service, which may be nil, has said goodbye.
func hasLeft(service *catalog.Service, id string) bool {
	return service != nil && slices.ContainsFunc(service.Departed, func(gone catalog.Departure) bool { return gone.Instance == id && !gone.Silent })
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

// chooseAlike returns the instance that every edge with the same instances chooses for an owner (rendezvous hashing).
func chooseAlike(service *catalog.Service, entry *catalog.Entry, era protocol.Era, owner bus.Audience) (chosen *bus.Target) {
	var highest string
	for i := range service.Instances {
		instance := &service.Instances[i]
		score := protocol.Digest(protocol.Marshal([]string{owner.User, owner.Session, instance.Instance}))
		if score > highest && instance.TakesCalls() && offers(service, instance, entry, era) {
			chosen, highest = instance.Target, score
		}
	}
	return chosen
}

// pinned returns the instance that holds the state of an isolated caller, or nil. It fails once for a session whose state was on another.
func (r *Router) pinned(ctx context.Context, c *call.Call, service *catalog.Service, excluded []*bus.Target) (*bus.Target, error) {
	owner, session := service.Manifest.Isolation.Owner(&bus.Caller{Audience: c.Caller.Audience()}), c.Caller.Session
	find := func(id string) *bus.Target {
		instance := service.Instance(id)
		// While no other instance can serve, the caller keeps one whose server has failed, since that may come back with its state.
		if instance == nil || instance.Draining || instance.Problem != "" && lessLoaded(service, c.Target.Entry, c.Caller.Era(), excluded) != nil {
			return nil
		}
		return instance.Target
	}
	target, err := r.Pins.Resolve(ctx, service.Name, owner, sessions.Instances{
		Find: find,
		IsLost: func(id string, pinned time.Time) bool {
			isUnfit := service.Instance(id) != nil
			return isUnfit || hasLeft(service, id) || r.Roster.IsOutOfService(bus.Address{Service: service.Name, Instance: id}, pinned)
		},
		Choose: func(alike bool) *bus.Target {
			if !alike {
				return lessLoaded(service, c.Target.Entry, c.Caller.Era(), excluded)
			}
			if session != nil && find(session.Instances[service.Name]) != nil { // The store may not even say where the pin was.
				return find(session.Instances[service.Name])
			}
			return chooseAlike(service, c.Target.Entry, c.Caller.Era(), owner)
		},
	})
	if target == nil || !c.Route.UsesState || session == nil {
		return target, err
	}
	hasMoved, err := r.Pins.Record(ctx, session, service.Name, target.Instance)
	if hasMoved {
		return nil, protocol.Failuref(protocol.StateLost,
			"the server behind %q was restarted and has lost this session's state; the call did not run, and the next goes to a fresh server", service.Name)
	}
	return target, err
}
