package tasks

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/resolve"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

// workers is how a stored task reaches the instances of its service, as its caller and under the rules in force.
type workers struct {
	peers    *edges.Group
	rules    *policy.Live
	resolver *resolve.Resolver
	router   *route.Router
	// execute is the rest of the chain. Extension.Intercept sets it.
	execute call.Handler

	// runs counts this edge's runs by instance, for each user and for anyone. Unlike an instance's load, it includes a call that is about to be sent or stored.
	runs    share.Counter[seat]
	refused *lru.Cache[seat, time.Time] // when an instance last refused a user's task, of any edge
}

func newWorkers(edge Edge) *workers {
	return &workers{peers: edge.Peers, rules: edge.Rules, resolver: edge.Resolver, router: edge.Router, refused: recent.NewLocked[seat, time.Time](4096)}
}

func (w *workers) service(name string) *catalog.Service {
	return w.router.Catalog.Snapshot().Service(name)
}

// instance returns the instance that a task's call was sent to, or nil.
func (w *workers) instance(r *record) *catalog.Instance {
	return w.service(r.Job.Service).Instance(r.Ticket.Instance)
}

// isGone reports whether no edge reaches that instance any more.
func (w *workers) isGone(r *record) bool { return w.router.IsGone(r.address(), r.Updated) }

// newCall returns a call about a job. It fails unless the rules still allow the job.
func (w *workers) newCall(j *job, method string, params protocol.Object) (*call.Call, error) {
	if identity, err := w.rules.Current().Restore(&j.Caller, j.HasKey); err == nil {
		caller := &call.Caller{Identity: identity, Endpoint: j.endpoint(), Client: j.Caller.Client}
		if v, err := w.resolver.View(caller); err == nil && v.Permits(j.target().Item) {
			return &call.Call{Caller: caller, Request: protocol.NewRequest([]byte("1"), method, params), Sink: call.Discard{}, Target: j.target()}, nil
		}
	}
	return nil, &call.Refusal{Outcome: call.Denied, Err: protocol.Errorf(protocol.CodeInvalidRequest, "the user may no longer use the tool %q of %q", j.Tool, j.Service)}
}

// toolAt returns an instance's definition of the job's tool, or nil.
func toolAt(instance *catalog.Instance, j *job) *catalog.Entry {
	if instance == nil || instance.Manifest == nil {
		return nil
	}
	return instance.Manifest.Listings[j.Caller.Era()].Lists[protocol.Tools].Find(j.Tool)
}

// place returns an instance that has room for the job, or nil. If only is set, it names the one that must take it.
// An error says that the job can never start.
func (w *workers) place(ctx context.Context, j *job, only string) (*catalog.Instance, error) {
	c, err := w.newCall(j, protocol.MethodCallTool, nil)
	service := w.service(j.Service)
	if err != nil || service == nil || service.Manifest == nil {
		return nil, err
	}
	c.Route.Instance = only
	if only == "" && service.DownSince.IsZero() {
		manifest, unlisted := w.resolver.Manifest(ctx, c.Caller, service)
		if unlisted != nil {
			return nil, nil // Nothing says that the tool is gone, so the job waits.
		}
		entry := manifest.Listings[c.Caller.Era()].Lists[protocol.Tools].Find(j.Tool)
		if entry == nil && !service.Manifest.NeedsProbe {
			return nil, protocol.Errorf(protocol.CodeInvalidParams, "the service %q no longer has the tool %q", j.Service, j.Tool)
		}
		// A task that only reads may run twice, and the rules may allow no other.
		if entry != nil && j.Effect == policy.Reads && !entry.ReadOnly {
			return nil, protocol.Errorf(protocol.CodeInvalidParams, "the tool %q of %q is no longer read-only", j.Tool, j.Service)
		}
		c.Target.Entry = entry
	}
	var full []*bus.Target
	for i := range service.Instances {
		if instance := &service.Instances[i]; !w.hasRoom(instance, j.Caller.User) {
			full = append(full, instance.Target)
		}
	}
	target, _ := w.router.Choose(ctx, c, service, full) // It fails only while the store is away.
	if target == nil {
		return nil, nil
	}
	return service.Instance(target.Instance), nil
}

// dispatch passes a running task's call down the chain to one instance, once. With adopt, it takes over
// the call that another edge has sent. Its errors are those of bus.Dispatcher.Call, or of an interceptor.
func (w *workers) dispatch(ctx context.Context, r *record, to *catalog.Instance, adopt bool, sink call.Sink) outcome {
	c, err := w.newCall(&r.Job, protocol.MethodCallTool, r.request())
	if err != nil {
		return outcome{err: err}
	}
	c.Target.Entry = toolAt(to, &r.Job)
	c.Sink, c.Route = sink, call.Route{To: to.Target, Claim: bus.HeldClaim(r.Ticket, r.hold()), Adopt: adopt}
	response, err := w.execute(ctx, c)
	return outcome{response, err}
}

// release lets the worker forget a task's call.
func (w *workers) release(r *record, isAnswered bool) {
	switch instance := w.instance(r); {
	case instance == nil:
	case isAnswered:
		w.router.Dispatcher.Done(instance.Target, r.Ticket.Call)
	default:
		w.router.Dispatcher.Release(instance.Target, r.Ticket.Call)
	}
}

// abandon frees the call that a worker has parked for a task's open questions, if there is one.
func (w *workers) abandon(ctx context.Context, r *record) {
	if c, err := w.newCall(&r.Job, protocol.MethodCallTool, nil); err == nil {
		w.router.Abandon(ctx, c.Caller, r.Job.Service, r.request().Text("requestState"))
	}
}
