package pool

import (
	"cmp"
	"fmt"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/protocol"
)

// startLocked adds a connection, which opens in the background.
func (cr *connector) startLocked(k key, caller *bus.Caller, why purpose) (*conn, error) {
	notBefore, err := cr.backoffs.notBefore(k.owner, why)
	if err != nil {
		return nil, err
	}
	replaced, err := cr.makeRoomLocked(k, caller.User)
	if err != nil {
		return nil, err
	}
	replaced = append(replaced, cr.table.predecessors(k)...)

	c := newConn(cr.ctx, k, cmp.Or(k.owner.User, bus.Anonymous))
	c.startedBy, c.lastUsed = caller.User, time.Now()
	c.legacy.configure(cr.options, c.user, !cr.sharing.isShared())
	h := &handshake{
		options: cr.options, conn: c, wanted: k.era, discoverWait: cr.eras.discoverWait(k.era),
		onNotification: func(notification *protocol.Message) { cr.onNotification(c, notification) },
		onAbandoned:    func(cause error) { cr.onAbandoned(c, cause) },
		onDown:         cr.outages.suspect,
	}
	for era := range protocol.EraCount {
		h.keys[era], h.clients[era] = cr.sharing.keyFor(caller, era), cr.sharing.introduction(caller, era)
	}
	cr.table.add(c)
	cr.group.Go(func() {
		defer cr.onEnded(c)
		for _, old := range replaced {
			<-old.ended
		}
		pause.For(c.ctx, time.Until(notBefore))
		cr.run(c, h)
	})
	if k.owner.Session != "" {
		cr.group.Go(func() { cr.stopWithSession(c, k.owner) })
	}
	return c, nil
}

// stopWithSession stops a connection that serves one session alone, once that has ended.
func (cr *connector) stopWithSession(c *conn, session bus.Audience) {
	if !cr.events.AwaitSessionEnd(c.ctx, session.Session) {
		return
	}
	cr.mu.Lock()
	defer cr.mu.Unlock()
	cr.stopLocked(c)
}

// run opens a connection, and returns when nothing of its upstream is left.
func (cr *connector) run(c *conn, h *handshake) {
	began := time.Now()
	if err := h.run(c.ctx); err != nil {
		c.err = startError{err}
		cr.onEnding(c, failure{cause: err})
		close(c.ready)
		return
	}
	h.finish(c.ctx, func() { cr.onListening(c) })
	cr.onOpened(c, h)
	for {
		select {
		case <-c.held.timer.C:
			cr.onChangesDue(c)
		case <-c.ctx.Done():
			_ = c.upstream.Close()
			cr.onEnding(c, failure{})
			return
		case <-c.peer.Done():
			report := c.upstream.Close()
			cr.onEnding(c, failure{cause: fmt.Errorf("it keeps ending soon after its start: %w", report), hadOpened: true, lasted: time.Since(began)})
			cr.options.Log.Warn("lost the server", "cause", report)
			return
		}
	}
}

// onOpened notes what the handshake has shown, and lets the callers in.
func (cr *connector) onOpened(c *conn, h *handshake) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	defer close(c.ready)
	c.lastUsed, cr.lastOpenedFor = time.Now(), c.user
	cr.troubles.onOpened()
	cr.eras.learn(h.wanted, c.era, c.peer.Hello())
	if c.era == h.wanted {
		return
	}
	// Those who wait get host.ErrWrongEra. Their translated calls can use this connection, unless they have one already.
	c.callers.Purge()
	if to := h.keys[c.era]; cr.table.byKey[to] == nil && cr.table.has(c) {
		cr.table.move(c, to)
	} else {
		cr.stopLocked(c)
	}
}

// onEnding takes a connection out of the table. The failure counts only if the pool has not stopped it.
func (cr *connector) onEnding(c *conn, failed failure) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	cr.table.remove(c)
	cr.cache.onConnEnding(&c.lists, c.key.owner)
	if c.ctx.Err() != nil {
		return
	}
	cr.troubles.onFailure(c.key.owner, failed)
	isNewCause := cr.backoffs.record(c.key.owner, failed)
	if failed.hadOpened {
		cr.noteStateLostLocked(c)
	} else if cr.lastOpenedFor == c.user {
		cr.lastOpenedFor = ""
	}
	if !failed.hadOpened && c.key.hasOwner() && isNewCause {
		cr.options.Log.Error("the server cannot start for a user", "user", c.key.owner.User, "cause", failed.cause)
	}
	// The host's next Describe restarts the server, or reports why it cannot. If one of the
	// pool's own connections did not even open, the host knows, and has its own back-off.
	lostOwn := !c.key.hasOwner() && failed.hadOpened
	lostLast := c.key.hasOwner() && cr.table.isEmpty() && !cr.options.PerCaller
	if lostOwn || lostLast {
		cr.cache.invalidate()
	}
}

func (cr *connector) onEnded(c *conn) {
	cr.mu.Lock()
	cr.table.markEnded(c)
	cr.mu.Unlock()
	c.stop()
	close(c.ended)
}
