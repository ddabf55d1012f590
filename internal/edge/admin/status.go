package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/admin/api"
	"github.com/weft-mcp/weft/internal/redact"
	"github.com/weft-mcp/weft/protocol"
)

func (a *Admin) status(ctx context.Context) api.Status {
	return a.statusOf(ctx, a.edge.Catalog().Snapshot().Services)
}

func (a *Admin) statusOf(ctx context.Context, services []*catalog.Service) api.Status {
	now := time.Now()
	return api.Status{
		Fabric: a.conn.Fabric, Edge: a.self.ID, Edges: a.edges(now), Traffic: a.history.lastMinute(allServices, now),
		Services: askEach(services, func(service *catalog.Service) api.Service {
			shown := describeService(service, now)
			shown.Traffic = a.history.lastMinute(service.Name, now)
			if shown.Fleet {
				shown.Devices = a.countDevices(ctx, service)
			}
			return shown
		}),
	}
}

// edges adds those that send no reports, as with --no-admin, while their rules have a problem.
func (a *Admin) edges(now time.Time) []api.Edge {
	edges := a.roster.list(now)
	for _, other := range a.edge.OthersRules() {
		if other.Problem != "" && !slices.ContainsFunc(edges, func(e api.Edge) bool { return e.ID == other.Edge }) {
			edges = append(edges, api.Edge{
				ID: other.Edge, Health: api.Health{State: api.Degraded, Why: other.Problem}, Process: other.Process, Started: other.Started,
			})
		}
	}
	return edges
}

func describeService(service *catalog.Service, now time.Time) api.Service {
	shown := api.Service{Name: service.Name, Workers: len(service.Instances), Instances: []api.Instance{}}
	if m := service.Manifest; m != nil {
		listing := m.Listings[protocol.Modern]
		count := func(kind protocol.Kind) int { return len(listing.Lists[kind].Entries) }
		shown.Server = redact.Cut(strings.TrimSpace(listing.ServerInfo.Text("name")+" "+listing.ServerInfo.Text("version")), maxName)
		shown.Faults = m.Faults
		shown.Isolation, shown.Fleet = cmp.Or(string(m.Isolation), "shared"), m.HasDevices
		shown.Tools, shown.Prompts, shown.Resources = count(protocol.Tools), count(protocol.Prompts), count(protocol.Resources)+count(protocol.Templates)
	}
	for i := range service.Instances {
		in := &service.Instances[i]
		shown.Instances = append(shown.Instances, api.Instance{
			ID: in.Instance, Health: instanceHealth(in), Process: in.Process, Capacity: in.Capacity, Unapplied: in.Unapplied,
			Processes: api.Processes(in.Pool),
		})
	}
	shown.Health = serviceHealth(shown.Instances)
	for _, gone := range slices.Backward(service.Departed) {
		health := api.Health{State: api.Down, Why: "it was stopped " + ago(gone.At, now)}
		if gone.Silent {
			health.Why = wentSilent(gone.At, now)
		}
		if len(shown.Instances) == 0 {
			shown.Why = fmt.Sprintf("its last worker was %s, and %s", cmp.Or(gone.Process, gone.Instance), health.Why)
		}
		// One that was stopped while others serve needs no attention.
		if now.Sub(gone.At) <= keepLost && (gone.Silent || len(shown.Instances) == 0) {
			shown.Instances = append(shown.Instances, api.Instance{ID: gone.Instance, Health: health, Process: gone.Process})
		}
	}
	return shown
}

func instanceHealth(in *catalog.Instance) api.Health {
	switch {
	case in.Draining:
		return api.Health{State: api.Draining, Why: "it finishes its calls and takes no new ones"}
	case in.Problem != "":
		return api.Health{State: api.Down, Why: in.Problem}
	case in.Manifest == nil:
		return api.Health{State: api.Starting, Why: "its server has not listed its tools yet"}
	case in.Quiet:
		return api.Health{State: api.Degraded, Why: "it has missed a beat"}
	case in.Degraded != "":
		return api.Health{State: api.Degraded, Why: in.Degraded}
	case in.Unapplied != "":
		return api.Health{State: api.Degraded, Why: "it keeps its old settings: " + in.Unapplied}
	}
	return api.Health{State: api.Up, Why: in.Warning}
}

// serviceHealth sums up the instances that still beat.
func serviceHealth(instances []api.Instance) api.Health {
	first := map[api.State]api.Health{}
	for _, in := range slices.Backward(instances) {
		first[in.State] = in.Health
	}
	if _, serves := first[api.Up]; serves {
		if trouble := cmp.Or(first[api.Down], first[api.Degraded]); trouble.Why != "" {
			return api.Health{State: api.Degraded, Why: fmt.Sprintf("an instance is %s: %s", trouble.State, trouble.Why)}
		}
		return first[api.Up]
	}
	return cmp.Or(first[api.Degraded], first[api.Starting], first[api.Down], first[api.Draining],
		api.Health{State: api.Down, Why: "no worker for it has been heard since this edge started"})
}
