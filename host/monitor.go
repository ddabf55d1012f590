package host

import (
	"context"
	"time"

	"github.com/weft-mcp/weft/bus"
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
}

type monitorKey struct{}

// WithMonitor returns a context under which each Serve reports to the monitor, whoever calls it.
func WithMonitor(ctx context.Context, monitor Monitor) context.Context {
	return context.WithValue(ctx, monitorKey{}, monitor)
}

func (in *instance) track(ctx context.Context) (untrack func()) {
	if in.monitor, _ = ctx.Value(monitorKey{}).(Monitor); in.monitor == nil {
		return func() {}
	}
	return in.monitor.Track(in.status)
}

func (in *instance) status() Status {
	in.presence.mu.Lock()
	beat := in.presence.state
	in.presence.mu.Unlock()
	in.gate.mu.Lock()
	defer in.gate.mu.Unlock()
	return Status{
		Service: in.address.Service, Described: beat.Digest != "", Failing: beat.Problem != "", Draining: beat.Phase != bus.Serving,
		Capacity: beat.Capacity, Running: len(in.gate.slots), Waiting: in.gate.waiting,
	}
}
