package host

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/cancels"
	"github.com/weft-mcp/weft/internal/runners"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const (
	defaultCapacity = 1024
	// stopTimeout is how long a cancelled handler may delay the end of an instance.
	stopTimeout = 2 * time.Second
)

// Options configure an instance.
type Options struct {
	Service string
	// Capacity is how many calls run at once. A few more wait; the rest are refused.
	Capacity int
	// Drain is how long running and parked calls may take to finish when the instance stops.
	Drain time.Duration
	// Shutdown, if set, ends with the program. An instance that stops before then is being
	// replaced or removed, and Drain does not begin to count for its calls until Shutdown ends.
	Shutdown context.Context
	// YieldsName, Source and Warning go into the bus.Beat.
	YieldsName      bool
	Source, Warning string
	// Report, if set, is asked for each bus.Beat.
	Report func() Report
}

func (o *Options) check() error {
	if err := protocol.CheckServiceName(o.Service); err != nil {
		return err
	}
	if o.Service == protocol.ManagerService {
		return errors.New(`the name "weft" is taken by the fabric's own manager tools; choose another`)
	}
	if o.Capacity < 0 {
		return errors.New("the capacity of a worker cannot be negative")
	}
	return nil
}

// ErrRemoved is a cause for ending the context of Serve. It unlists the service
// at once, unless other instances serve it.
var ErrRemoved = errors.New("the service was removed")

// instance is one Backend on the bus.
type instance struct {
	conn    *bus.Conn
	address bus.Address
	backend Backend
	log     *slog.Logger
	monitor Monitor // or nil

	presence *presence
	calls    *callTable
	parking  Parking
	gate     *gate
	watches  share.Counter[string] // by user
	cancels  cancels.Registry      // by bus.CancelKey
	runners  *runners.Pool

	// callsCtx is the parent of every call's context. It outlives the context of Serve, and ends with the drain.
	callsCtx    context.Context
	cancelCalls context.CancelCauseFunc
}

func newInstance(ctx context.Context, conn *bus.Conn, backend Backend, options Options) *instance {
	options.Capacity = cmp.Or(options.Capacity, defaultCapacity)
	in := &instance{
		conn: conn, address: bus.Address{Service: options.Service, Instance: bus.NewID()}, backend: backend,
		log:   conn.Log.With("service", options.Service),
		calls: newCallTable(programBudget()), gate: newGate(options.Capacity), runners: runners.New(),
	}
	in.presence = newPresence(in, options)
	in.callsCtx, in.cancelCalls = context.WithCancelCause(ctx)
	return in
}

// Serve publishes a backend until ctx ends, and then lets its calls finish.
func Serve(ctx context.Context, conn *bus.Conn, backend Backend, options Options) error {
	if err := options.check(); err != nil {
		return err
	}
	// The backend and the beats must go on through the drain, after ctx has ended.
	life, endLife := context.WithCancel(context.WithoutCancel(ctx))
	in := newInstance(life, conn, backend, options)
	defer in.track(ctx)()
	var background sync.WaitGroup
	defer background.Wait()
	defer endLife()

	unsubscribe, err := conn.Subscribe(conn.Work(in.address), in.receive)
	if err != nil {
		return err
	}
	stopReceiving := sync.OnceFunc(unsubscribe)
	defer stopReceiving()
	for subject, handle := range map[string]nats.MsgHandler{conn.Roll(): in.presence.onRoll, conn.Cancel(): in.onCancel} {
		stop, err := conn.Subscribe(subject, handle)
		if err != nil {
			return err
		}
		defer stop()
	}
	if err := conn.CheckWorker(ctx, in.address); err != nil {
		return err
	}

	failed := make(chan error, 1)
	background.Go(func() { failed <- backend.Run(life, in.presence) })
	background.Go(func() { in.presence.refreshManifest(life) })
	background.Go(func() { in.tick(life) })
	select {
	case <-ctx.Done():
	case err = <-failed:
	}

	settled := in.drain(life, options)
	stopReceiving()
	stopping, release := context.WithTimeout(life, stopTimeout)
	defer release()
	in.runners.Stop(stopping)
	last := bus.Left
	if errors.Is(context.Cause(ctx), ErrRemoved) {
		last = bus.Removed
	}
	in.presence.setPhase(last, settled)
	_ = conn.Flush(life) // Edges that miss the last beat notice the silence.
	return err
}

// tick beats, and ages the calls, once a second until ctx ends.
func (in *instance) tick(ctx context.Context) {
	reconnected, release := in.conn.OnReconnect()
	defer release()
	ticker := time.NewTicker(bus.BeatInterval)
	defer ticker.Stop()
	for {
		in.presence.beat()
		select {
		case <-ctx.Done():
			return
		case <-reconnected:
			in.calls.renewLeases()
		case <-ticker.C:
			in.runners.Trim()
			// Time off the bus does not count: no edge could have been heard.
			if in.conn.NATS.IsConnected() {
				in.reportUnclaimed()
				in.calls.age()
			}
		}
	}
}
