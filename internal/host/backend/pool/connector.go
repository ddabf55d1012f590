package pool

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/internal/throttle"
	"github.com/weft-mcp/weft/protocol"
)

// restartGrace is how long running calls may hold up a restart, whose cause may be that they hang.
const restartGrace = 10 * time.Second

var errStateLost = protocol.Failuref(protocol.StateLost,
	"the server was restarted and has lost this session's state; the call did not run, and the next goes to a fresh server")

// connector hands each caller its connection, and owns the goroutines that run them.
// One lock covers all its parts, so that a warm call takes only that. It may call the listCache under it.
type connector struct {
	options *Options
	cache   *listCache
	outages *outages
	// seldom logs what users can make happen at will.
	seldom *slog.Logger
	// Pool.Run sets these before any method is called.
	ctx    context.Context
	events host.Events
	group  sync.WaitGroup

	mu       sync.Mutex
	sharing  *sharing
	table    *table
	backoffs *backoffs
	eras     *eras
	// stateLost holds the sessions that have yet to hear that their state was lost.
	stateLost *recent.Shared[bus.Audience, struct{}]
	// lastOpenedFor is the user of the newest connection, until one fails to open for that user.
	lastOpenedFor string
	evictions     int
	troubles      troubles
}

func newConnector(options *Options, cache *listCache, outages *outages) *connector {
	sharing := newSharing(options)
	return &connector{
		options: options, cache: cache, outages: outages, seldom: throttle.Logger(options.Log, time.Minute, "user"),
		sharing: sharing, table: newTable(options, sharing),
		backoffs: newBackoffs(options), eras: newEras(options),
		stateLost: recent.NewShared(maxAudiences, func(session bus.Audience, _ struct{}) (string, int) { return session.User, 1 }),
	}
}

// close waits for the connections to end, once the connector's context has.
func (cr *connector) close() {
	cr.mu.Lock()
	cr.table.removeAll() // Whoever takes the lock next sees that the context has ended, and starts nothing.
	cr.mu.Unlock()
	cr.group.Wait()
}

// acquire returns the caller's open connection, which release must follow. For a notification it may return none.
func (cr *connector) acquire(ctx context.Context, caller *bus.Caller, why purpose) (*conn, error) {
	cr.mu.Lock()
	c, err := cr.findOrStartLocked(caller, why)
	if c != nil {
		c.enterLocked(why, caller.Audience)
	}
	cr.mu.Unlock()
	if c == nil {
		return nil, err
	}
	select {
	case <-c.ready:
		err = c.err
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err == nil && c.era != caller.Era() {
		err = host.ErrWrongEra
	}
	if err != nil {
		cr.release(c, why)
		return nil, err
	}
	return c, nil
}

func (cr *connector) release(c *conn, why purpose) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	c.leaveLocked(why)
	if !c.isBusyLocked() {
		cr.table.vacate(c)
	}
	if c.holders == 0 && !cr.table.has(c) || c.draining && !c.isBusyLocked() {
		c.stop()
	}
}

func (cr *connector) findOrStartLocked(caller *bus.Caller, why purpose) (*conn, error) {
	switch {
	case cr.ctx.Err() != nil:
		return nil, host.ErrNotStarted
	case cr.eras.lacks[caller.Era()]:
		return nil, host.ErrWrongEra
	}
	if _, isLost := cr.stateLost.Peek(caller.Audience); isLost && why == calling {
		cr.stateLost.Remove(caller.Audience)
		return nil, errStateLost
	}
	k := cr.sharing.keyFor(caller, caller.Era())
	c := cr.table.byKey[k]
	if why == notifying || c != nil && (why == watching || c.busyFor != "") {
		return c, nil
	}
	if !cr.table.hasShare(k, caller.User) {
		return nil, errAllBusy
	}
	if c == nil {
		var err error
		c, err = cr.takeOrStartLocked(k, caller, why)
		if err != nil {
			return nil, err
		}
	}
	if why != watching {
		cr.table.occupy(c, caller.User)
	}
	return c, nil
}

func (cr *connector) takeOrStartLocked(k key, caller *bus.Caller, why purpose) (*conn, error) {
	if spare := cr.table.takeSpare(k); spare != nil {
		spare.startedBy = caller.User
		return spare, nil
	}
	return cr.startLocked(k, caller, why)
}

func (cr *connector) stopLocked(c *conn) {
	cr.table.remove(c)
	c.stop()
}

// noteStateLostLocked arranges that each session which used an open, isolated connection hears errStateLost once.
func (cr *connector) noteStateLostLocked(c *conn) {
	if !c.isOpen() {
		return
	}
	for _, audience := range c.callers.Keys() {
		if audience.Session != "" && c.key.hasOwner() && c.upstream.HasSession() {
			cr.stateLost.Add(audience, struct{}{})
		}
	}
}

// restart ends every connection once its calls have finished. Calls that come meanwhile get new ones.
func (cr *connector) restart(ctx context.Context) {
	cr.options.Log.Info("restarting the server")
	old := cr.drainAll()
	grace, cancel := context.WithTimeout(ctx, restartGrace)
	defer cancel()
	for _, c := range old {
		select {
		case <-c.ctx.Done():
		case <-grace.Done():
			c.stop()
		}
	}
	for _, c := range old {
		<-c.ended
	}
	cr.cache.invalidate()
}

func (cr *connector) drainAll() []*conn {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	cr.backoffs.reset()
	cr.troubles = troubles{}
	old := cr.table.removeAll()
	for _, c := range old {
		c.draining = true
		cr.noteStateLostLocked(c)
		if !c.isBusyLocked() {
			c.stop()
		}
	}
	return old
}

func (cr *connector) mode() mode {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	return cr.sharing.mode
}

// setMode changes how later callers share the server.
func (cr *connector) setMode(m mode) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	cr.sharing.mode = m
	// The connection for all clients declared every capability. If lists vary, it goes on for the clients that do.
	if c := cr.table.byKey[key{era: protocol.Legacy, class: sharedClass}]; c != nil && m.listsVary {
		cr.table.move(c, cr.sharing.keyFor(cr.options.ownCaller(protocol.Legacy, mostCapable), protocol.Legacy))
	}
}

// ruleOut makes later callers of that era fail with host.ErrWrongEra.
func (cr *connector) ruleOut(era protocol.Era) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	cr.eras.lacks[era] = true
}

// placement is where a caller stands, at one moment.
type placement struct {
	mode
	// class is that of the caller's capabilities.
	class string
	// conn is the caller's connection, which may be opening, or nil.
	conn     *conn
	lacksEra bool
}

// locate starts nothing, and acquires nothing.
func (cr *connector) locate(caller *bus.Caller) placement {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	return placement{
		mode: cr.sharing.mode, class: cr.sharing.classOf(caller.Capabilities),
		conn: cr.table.byKey[cr.sharing.keyFor(caller, caller.Era())], lacksEra: cr.eras.lacks[caller.Era()],
	}
}

// unowned returns the pool's own connections.
func (cr *connector) unowned() []*conn {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	return cr.table.ownedBy(bus.Audience{})
}

// wasCalled reports whether an owner has made a call on the connection, which may have changed its lists.
func (cr *connector) wasCalled(c *conn) bool {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	return c.callers.Len() > 0
}

// whenOpen calls do once the caller's connection has opened, if it is opening now.
func (cr *connector) whenOpen(caller *bus.Caller, do func()) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	c := cr.table.byKey[cr.sharing.keyFor(caller, caller.Era())]
	if c == nil || c.isOpen() {
		return
	}
	cr.group.Go(func() {
		<-c.ready
		if c.err == nil {
			do()
		}
	})
}

// spawn runs work that close waits for, unless the connector has ended.
func (cr *connector) spawn(work func()) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	if cr.ctx.Err() == nil {
		cr.group.Go(work)
	}
}

// ownerOf returns whose the connection is now. A spare gets an owner when it is taken.
func (cr *connector) ownerOf(c *conn) bus.Audience {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	return c.key.owner
}

// lastUsed returns the open connection that was used last, or nil.
func (cr *connector) lastUsed() *conn {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	return cr.table.lastUsed()
}

func (cr *connector) worksFor() (user string) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	if c := cr.table.lastUsed(); c != nil {
		return c.user
	}
	return cr.lastOpenedFor
}
