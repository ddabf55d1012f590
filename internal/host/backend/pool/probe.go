package pool

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

// prober finds out what must be known before callers can share a server: whether it
// has sessions, and whether it lists the same for the least and the most capable client.
type prober struct {
	options *Options
	conns   *connector
	list    ownLister
	// failsForAll is that of the lister.
	failsForAll func(error) bool
	done        atomic.Bool
	// turn is full while a probe runs. Two at once would undo each other's mode.
	turn chan struct{}
}

// ownLister lists the server with the pool itself as the client.
type ownLister func(context.Context, protocol.Era, capability) (bus.Offer, error)

func newProber(options *Options, conns *connector, list ownLister, failsForAll func(error) bool) *prober {
	p := &prober{options: options, conns: conns, list: list, failsForAll: failsForAll, turn: make(chan struct{}, 1)}
	p.done.Store(options.Isolation != bus.Shared && options.Isolation != Auto) // An isolated server needs no probe.
	return p
}

func (p *prober) isDone() bool { return p.done.Load() }

// ensure probes the server and sets the connector's mode, unless a probe has succeeded before.
func (p *prober) ensure(ctx context.Context) error {
	if p.isDone() {
		return nil
	}
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if p.isDone() {
		return nil
	}
	if err := p.probe(ctx); err != nil {
		return err
	}
	p.done.Store(true)
	return nil
}

func (p *prober) probe(ctx context.Context) error {
	// Only a legacy handshake shows whether there are sessions. Under Auto its connection counts as a spare.
	p.conns.setMode(mode{isolation: Auto})
	p.discoverFirst(ctx)
	least, era, err := inEitherEra(protocol.Legacy, func(era protocol.Era) (bus.Offer, error) { return p.list(ctx, era, leastCapable) })
	if p.failsForAll(err) {
		return err
	}
	spare := p.conns.locate(p.options.ownCaller(era, leastCapable)).conn
	found := mode{isolation: chooseIsolation(p.options, spare == nil || !spare.isOpen() || spare.upstream.HasSession())}
	p.conns.setMode(found)
	if !found.isShared() {
		return nil
	}
	if era == protocol.Legacy && spare != nil {
		// The spare declared too little to serve everyone. It must end first,
		// since a common reason to share a server is that it cannot run twice.
		spare.stop()
		<-spare.ended
	}

	// A process that refuses the modern era stays on as the legacy one.
	most, mostEra, err := inEitherEra(protocol.Modern, func(era protocol.Era) (bus.Offer, error) { return p.list(ctx, era, mostCapable) })
	if err == nil && mostEra != era {
		least, err = p.list(ctx, mostEra, leastCapable)
	}
	if err != nil {
		return err
	}
	// A process speaks one era. Without a second, clients of the other get a translation.
	if mostEra != era && !p.options.Remote && !p.startSecond(ctx, era) {
		p.conns.ruleOut(era)
	}
	found.listsVary = listsDiffer(least, most)
	p.conns.setMode(found)
	return nil
}

// chooseIsolation decides for options that say bus.Shared or Auto.
func chooseIsolation(options *Options, mayHaveSessions bool) bus.Isolation {
	switch {
	case options.Isolation == Auto && mayHaveSessions:
		return bus.PerSession
	case options.PerCaller:
		return bus.PerUser
	default:
		return bus.Shared
	}
}

// startSecond starts a shared server's process for its other era, and reports whether it can have one.
func (p *prober) startSecond(ctx context.Context, era protocol.Era) bool {
	if p.options.MaxConns == 1 {
		return false
	}
	_, err := p.list(ctx, era, mostCapable)
	_, failed := errors.AsType[startError](err)
	if failed {
		p.options.Log.Warn("a second process of the server does not start, so clients of both eras use the first", "cause", err)
	}
	return !failed
}

func listsDiffer(a, b bus.Offer) bool {
	return slices.ContainsFunc(protocol.Lists[:], func(list protocol.List) bool {
		return !bytes.Equal(a[list.Method].Get(list.Field), b[list.Method].Get(list.Field))
	})
}
