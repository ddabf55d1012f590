package pool

import (
	"slices"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

// heldChanges are the changes of a connection's lists that its changePacer has made wait. The connector's lock guards them.
type heldChanges struct {
	kinds []protocol.Kind
	// timer fires at due, for the connection's goroutine.
	timer *time.Timer
	due   time.Time
}

func newHeldChanges() heldChanges {
	timer := time.NewTimer(0)
	timer.Stop()
	return heldChanges{timer: timer}
}

func (h *heldChanges) add(kind protocol.Kind, wait time.Duration) {
	if due := time.Now().Add(wait); h.kinds == nil || due.Before(h.due) {
		h.due = due
		h.timer.Reset(wait)
	}
	if !slices.Contains(h.kinds, kind) {
		h.kinds = append(h.kinds, kind)
	}
}

// onNotification takes a notification that belongs to no call.
func (cr *connector) onNotification(c *conn, notification *protocol.Message) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	if kind, ok := protocol.KindChangedBy(notification.Method); ok {
		cr.onChangedLocked(c, kind)
	} else if session, ok := c.soleSessionLocked(); ok {
		cr.events.Notify(session, notification) // It can be for nobody else.
	}
}

func (cr *connector) onChangedLocked(c *conn, kind protocol.Kind) {
	switch wait, isEcho := c.changes.onChanged(c.calls > 0); {
	case isEcho:
	case wait > 0:
		c.held.add(kind, wait)
	default:
		cr.cache.onConnChanged(&c.lists, c.key.owner, c.callers.Len() > 0, kind)
	}
}

func (cr *connector) onChangesDue(c *conn) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	if c.held.kinds != nil {
		cr.cache.onConnChanged(&c.lists, c.key.owner, c.callers.Len() > 0, c.held.kinds...)
		c.held.kinds = nil
	}
}

// onListening follows a time in which the server could not announce a change of its lists.
func (cr *connector) onListening(c *conn) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	// An isolated process has only just started, so it has no change to miss.
	if cr.options.Remote || cr.sharing.isShared() {
		cr.cache.onConnChanged(&c.lists, c.key.owner, c.callers.Len() > 0)
	}
}

// noteListing tells the connection's changePacer that it is being listed for a class of client, until done gets the result.
func (cr *connector) noteListing(c *conn, class string) (done func(bus.Offer)) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	c.changes.onListing()
	return func(offer bus.Offer) {
		digest := protocol.Digest(protocol.Marshal(offer))
		cr.mu.Lock()
		defer cr.mu.Unlock()
		c.changes.onListed(class, digest)
	}
}
