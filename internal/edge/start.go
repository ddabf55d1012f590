package edge

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/budget"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/drift"
	"github.com/weft-mcp/weft/internal/edge/intercept/connected"
	"github.com/weft-mcp/weft/internal/edge/intercept/rate"
	"github.com/weft-mcp/weft/internal/edge/intercept/record"
	"github.com/weft-mcp/weft/internal/edge/intercept/sampling"
	"github.com/weft-mcp/weft/internal/edge/intercept/states"
	"github.com/weft-mcp/weft/internal/edge/resolve"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/edge/subscribe"
	"github.com/weft-mcp/weft/internal/edge/tasks"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/memory"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/internal/throttle"
	"github.com/weft-mcp/weft/sessions"
)

// Options configure an Edge.
type Options struct {
	// Policy holds the rules. Its owner runs it.
	Policy *policy.Live
	// HasOwnRules says that the edge serves only the user who has configured it, so its rules need not be those of the others.
	HasOwnRules bool
	Tasks       tasks.Options
	// StartWait is how long a merged list waits for services that are starting.
	StartWait time.Duration
	// Observers see each request that has ended, and each refusal.
	Observers []call.Observer
	// Manager, if set, adds its tools for admins.
	Manager *Manager
}

// Start joins the fabric, and returns once the edge knows every running service.
// It waits, until ctx ends, for a store that is not up yet. Close must follow.
func Start(ctx context.Context, conn *bus.Conn, options Options) (_ *Edge, err error) {
	work := newBackground(ctx, conn)
	defer func() {
		if err != nil {
			work.stop()
		}
	}()
	peers, err := edges.Join(conn)
	if err != nil {
		return nil, err
	}
	work.run(peers.Run)
	dispatcher, err := bus.NewDispatcher(conn, peers.Self)
	if err != nil {
		return nil, err
	}
	work.run(dispatcher.Run)
	e := &Edge{conn: conn, rules: options.Policy, recorder: record.New(peers, options.Observers), background: work}
	work.run(e.recorder.Run)
	e.drift = drift.New(e.rules, peers, !options.HasOwnRules)
	work.run(e.drift.Run)
	with := interceptors{rate: rate.New(peers), manager: options.Manager}
	work.run(with.rate.Run)

	registry := subscribe.NewRegistry(peers)
	opened, err := awaitStores(ctx, conn, peers, dispatcher, registry.OnSessionChange)
	if err != nil {
		return nil, err
	}
	work.run(opened.sessions.Run)
	work.run(opened.pins.Run)
	manager, err := options.Manager.service()
	if err != nil {
		return nil, err
	}
	e.budget = budget.New(memory.Limit())
	e.router = &route.Router{Budget: e.budget, Dispatcher: dispatcher, Catalog: opened.catalog, Sessions: opened.sessions, Pins: opened.pins, Log: conn.Log, Handle: e.Handle}
	e.router.Roster = peers.Roster
	e.clients = connected.New()
	work.run(func(ctx context.Context) { e.clients.Run(ctx, e.router) })
	e.resolver, err = resolve.New(conn, peers, e.router, e.rules, manager, options.StartWait)
	if err != nil {
		return nil, err
	}
	e.sessions = &Sessions{conn: conn, peers: peers, store: opened.sessions, resolver: e.resolver}
	peers.On(topicCancel, e.sessions.onCancel)
	e.tasks, err = tasks.New(options.Tasks, tasks.Edge{Conn: conn, Peers: peers, Rules: e.rules, Resolver: e.resolver, Router: e.router, Observe: e.recorder.Observe})
	if err != nil {
		return nil, err
	}
	draining := make(chan struct{})
	e.drain = sync.OnceFunc(func() { close(draining) })
	e.streams = &subscribe.Streams{
		Registry: registry, Clients: e.clients, Resolver: e.resolver, Router: e.router, Observe: e.recorder.Observe,
		Extensions: []subscribe.Extension{e.tasks.Follow}, Draining: draining,
	}
	with.states = states.Guard{Rules: e.rules, States: opened.states}
	with.sampling, err = sampling.New(conn, with.rate, e.router, e.recorder.Observe)
	if err != nil {
		return nil, err
	}
	e.chains = e.assemble(with)
	return e, e.follow(ctx)
}

// follow starts to take the workers' events and beats, and returns when the catalog is complete.
func (e *Edge) follow(ctx context.Context) error {
	unsubscribe, err := e.conn.SubscribeEvents(func(event bus.Event) {
		e.streams.OnEvent(event)
		e.tasks.OnEvent(event)
		e.clients.OnEvent(event)
	})
	if err != nil {
		return err
	}
	failed := make(chan error, 1)
	e.background.run(func(ctx context.Context) {
		defer unsubscribe()
		failed <- e.Catalog().Run(ctx)
	})
	select {
	case <-e.Catalog().Ready():
		e.background.run(func(ctx context.Context) { e.router.Roster.Run(ctx, e.Catalog().Targets) })
		e.tasks.Start()
		return nil
	case err := <-failed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stores are the parts that an edge cannot start without JetStream.
type stores struct {
	sessions *sessions.Store
	pins     *sessions.Pins
	states   *sessions.States
	catalog  *catalog.Catalog
}

func awaitStores(ctx context.Context, conn *bus.Conn, peers *edges.Group, dispatcher *bus.Dispatcher, onChange sessions.ChangeHandler) (stores, error) {
	open := func() (s stores, err error) {
		s.sessions, err = sessions.Open(ctx, conn, peers, onChange)
		if err != nil {
			return s, err
		}
		s.pins, err = sessions.OpenPins(ctx, conn, peers, s.sessions)
		if err != nil {
			return s, err
		}
		s.states, err = sessions.OpenStates(ctx, conn)
		if err != nil {
			return s, err
		}
		s.catalog, err = catalog.New(ctx, conn, dispatcher, peers)
		return s, err
	}
	seldom := throttle.Logger(conn.Log, 30*time.Second)
	for {
		opened, err := open()
		if err == nil || errors.Is(err, kv.ErrAccount) || ctx.Err() != nil {
			return opened, cmp.Or(ctx.Err(), err)
		}
		seldom.Warn("waiting for JetStream", "cause", err)
		pause.For(ctx, time.Second)
	}
}

// background owns the goroutines that last as long as the edge.
type background struct {
	conn   *bus.Conn
	life   context.Context
	cancel context.CancelFunc
	group  sync.WaitGroup
}

func newBackground(ctx context.Context, conn *bus.Conn) *background {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	return &background{conn: conn, life: life, cancel: cancel}
}

func (b *background) run(loop func(context.Context)) { b.group.Go(func() { loop(b.life) }) }

func (b *background) stop() {
	b.cancel()
	b.group.Wait()
	_ = b.conn.Flush(context.Background()) // Whoever misses the goodbye notices the silence.
}
