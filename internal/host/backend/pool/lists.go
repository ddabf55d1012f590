package pool

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/protocol"
)

// lister reads a server's lists, and makes manifests of them.
type lister struct {
	options *Options
	conns   *connector
	cache   *listCache
	outages *outages
	prober  *prober
}

func newLister(options *Options, conns *connector, cache *listCache, outages *outages) *lister {
	l := &lister{options: options, conns: conns, cache: cache, outages: outages}
	l.prober = newProber(options, conns, l.ownOffer, l.failsForAll)
	return l
}

func (l *lister) forEveryone(ctx context.Context) (*bus.Manifest, error) {
	if err := l.prober.ensure(ctx); err != nil {
		return nil, err
	}
	m := l.conns.mode()
	if m.isShared() {
		return l.sharedManifest(ctx, m.listsVary)
	}
	manifest, version := l.cache.commonManifest()
	if manifest != nil {
		return manifest, nil
	}
	manifest, err := l.isolatedManifest(ctx, m.isolation)
	if err != nil {
		return nil, err
	}
	l.cache.storeCommonManifest(manifest, version)
	return manifest, nil
}

// sharedManifest holds the lists of each era that the server has.
func (l *lister) sharedManifest(ctx context.Context, listsVary bool) (*bus.Manifest, error) {
	manifest := &bus.Manifest{PerCaller: listsVary}
	for _, era := range []protocol.Era{protocol.Modern, protocol.Legacy} {
		offer, err := l.ownOffer(ctx, era, mostCapable)
		if err != nil && !errors.Is(err, host.ErrWrongEra) {
			return nil, err
		}
		*manifest.Offer(era) = offer
	}
	return manifest, nil
}

// isolatedManifest holds the lists of one spare connection. Edges ask again for each caller's own.
func (l *lister) isolatedManifest(ctx context.Context, isolation bus.Isolation) (*bus.Manifest, error) {
	// The modern handshake shows which eras the server has, and a process that refuses it goes on as a legacy one.
	offer, era, err := inEitherEra(protocol.Modern, func(era protocol.Era) (bus.Offer, error) { return l.ownOffer(ctx, era, leastCapable) })
	if l.failsForAll(err) {
		return nil, err
	}
	if err != nil {
		// The server may know only real users. Edges ask for the kinds of list that the manifest has, so it gets all.
		l.options.Log.Warn("the server does not start for the user "+bus.Anonymous+", so it is listed for each user alone", "cause", err)
		offer = bus.Offer{}
		for _, list := range protocol.Lists {
			offer[list.Method] = protocol.Object(nil).With(list.Field, []byte("[]"))
		}
	}
	manifest := &bus.Manifest{PerCaller: true, Isolation: isolation}
	*manifest.Offer(era) = offer
	return manifest, nil
}

// failsForAll takes the outcome of the pool's own listing, and reports whether users would fail too.
func (l *lister) failsForAll(err error) bool {
	return l.outages.isOutage(err) || err != nil && !l.options.PerCaller
}

// forCaller starts no connection if it is known what a new one would list for such a client.
func (l *lister) forCaller(ctx context.Context, caller *bus.Caller) (*bus.Manifest, error) {
	place := l.conns.locate(caller)
	offer := l.cache.initialOffer(caller.Era(), place.class)
	if offer == nil || place.lacksEra || place.conn != nil && place.conn.isOpen() {
		var err error
		offer, err = l.offerFor(ctx, caller)
		if err != nil && ctx.Err() != nil {
			// The start takes longer than an edge waits, so the client must be told to ask again.
			l.conns.whenOpen(caller, func() { l.cache.announce(caller.Audience, announcedKinds...) })
		}
		if err != nil {
			return nil, err
		}
	}
	manifest := &bus.Manifest{PerCaller: true, Isolation: place.isolation}
	*manifest.Offer(caller.Era()) = offer
	return manifest, nil
}

// ownOffer lists the server with the pool itself as the client.
func (l *lister) ownOffer(ctx context.Context, era protocol.Era, level capability) (bus.Offer, error) {
	return l.offerFor(ctx, l.options.ownCaller(era, level))
}

// offerFor returns the lists of the caller's connection, which it starts if there is none.
func (l *lister) offerFor(ctx context.Context, caller *bus.Caller) (bus.Offer, error) {
	c, err := l.conns.acquire(ctx, caller, listing)
	if err != nil {
		return nil, err
	}
	defer l.conns.release(c, listing)
	place := l.conns.locate(caller)
	offer, version := l.cache.connOffer(&c.lists, place.class)
	if offer != nil {
		return offer, nil
	}
	timeout := l.options.StartTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf(`the server did not answer within %v ("start_timeout")`, timeout))
	defer cancel()
	listed := l.conns.noteListing(c, place.class)
	offer, missing, err := c.peer.DescribeFor(ctx, caller.Capabilities)
	listed(offer)
	if err != nil {
		return nil, err
	}
	if l.cache.setFailure(missing) && missing != nil {
		l.options.Log.Warn("a list of the server fails, so it is offered without", "cause", missing)
	}
	wasCalled := l.conns.wasCalled(c)
	isInitial := !wasCalled && !l.options.PerCaller && !place.isShared()
	read := reading{offer: offer, era: c.era, class: place.class, version: version, isInitial: isInitial}
	isCurrent := l.cache.storeConnOffer(&c.lists, read)
	if isCurrent && missing != nil {
		l.conns.spawn(func() { l.completeLater(c, read, caller.Capabilities) })
	}
	if !isCurrent && wasCalled && caller.User == "" {
		// A user has taken the spare meanwhile, and the offer may show what that user's call did.
		return nil, errors.New("the lists changed for one user while they were read for all")
	}
	return offer, nil
}

// refresh reads the lists for everyone again. Clients hear of it only if they differ. The host hears only
// of a success: it takes no calls while it cannot describe, and a server that refuses a list may still serve them.
func (l *lister) refresh(ctx context.Context) {
	if !l.prober.isDone() {
		return // The host is still asking for the first lists.
	}
	l.cache.drop(l.conns.unowned())
	_, err := l.forEveryone(ctx)
	if err == nil {
		l.cache.events.Changed()
	} else if ctx.Err() == nil {
		l.cache.setFailure(fmt.Errorf("its lists cannot be read again: %w", err))
		l.options.Log.Warn("cannot read the lists again, so they stay as they are", "cause", err)
	}
}
