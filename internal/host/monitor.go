package host

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/tracing"
	"github.com/weft-mcp/weft/protocol"
)

// Monitor watches the instances of a process. Its methods must be quick, and safe for concurrent use.
type Monitor interface {
	// Track announces an instance. Status may be called until untrack is.
	Track(status func() Status) (untrack func())
	// Finished reports a client's request that ran or was refused, with its protocol.OutcomeOf.
	Finished(service, method, outcome string, took time.Duration)
}

// Status is the state of one instance.
type Status struct {
	Service string
	// Described says that the server has told what it offers, and Failing that it cannot serve now.
	Described, Failing, Draining bool
	Capacity, Running, Waiting   int
	Devices                      DeviceCount
	Pool                         bus.PoolUsage
}

type monitorKey struct{}

// WithMonitor returns a context under which each Serve reports to the monitor, whoever calls it.
func WithMonitor(ctx context.Context, monitor Monitor) context.Context {
	return context.WithValue(ctx, monitorKey{}, monitor)
}

// track reports to the monitor of ctx, if it has one.
func (in *instance) track(ctx context.Context) (untrack func()) {
	in.monitor, _ = ctx.Value(monitorKey{}).(Monitor)
	if in.monitor == nil {
		return func() {}
	}
	return in.monitor.Track(in.status)
}

func (in *instance) status() Status {
	beat := in.presence.currentBeat()
	running, waiting := in.gate.load()
	return Status{
		Service: in.address.Service, Described: beat.Digest != "", Failing: beat.Problem != "", Draining: beat.Phase != bus.Serving,
		Capacity: beat.Capacity, Running: running, Waiting: waiting, Devices: countDevices(in.backend), Pool: beat.Pool,
	}
}

// observes reports whether a request gets a span, or a report to the monitor.
func (in *instance) observes(request *protocol.Message) bool {
	return (in.monitor != nil || tracing.On()) && !strings.HasPrefix(request.Method, bus.MethodPrefix)
}

// serveObserved is admitAndServe for a request that the instance observes.
func (c *call) serveObserved(request *protocol.Message) (*protocol.Message, error) {
	ctx, monitor, traces := c.ctx, c.in.monitor, tracing.On()
	began := time.Now()
	var span tracing.Span
	if traces {
		ctx, span = tracing.Receive(ctx, request, nil)
		span.SetCaller(c.header.User, c.header.Session, c.header.Revision)
		span.Set("weft.service", c.in.address.Service)
		span.Set("weft.instance", c.in.address.Instance)
		request = tracing.Inject(ctx, request)
	}
	response, err := c.admitAndServe(ctx, request)
	failure := err
	if refusal, ok := errors.AsType[bus.Refusal](err); ok {
		failure = refusal.Failure()
	}
	if traces {
		span.End(response, failure)
	}
	if monitor != nil {
		monitor.Finished(c.in.address.Service, request.Method, protocol.OutcomeOf(response, failure), time.Since(began))
	}
	return response, err
}
