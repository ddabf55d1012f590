package pool

import (
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

// Users share a pool's connections. An idle one can be stopped to make room, so any user may have many of those, and
// loses them first. A busy one cannot, so each user may keep only a fair share of them busy.

// usualConns is how many connections one person's clients may need. Holding that few counts against nobody.
const usualConns = 4

// hasShare reports whether the user may make one more connection with that key busy. The pool itself always may.
func (t *table) hasShare(k key, user string) bool {
	return user == "" || k.isForEveryone() || t.busy.HasRoom(user, 1, share.Fair(user, t.options.MaxConns))
}

// occupy counts a connection as busy for a user, until vacate.
func (t *table) occupy(c *conn, user string) {
	if user != "" && !c.key.isForEveryone() {
		c.busyFor = user
		t.busy.Take(user, 1, share.Unlimited)
	}
}

func (t *table) vacate(c *conn) {
	if c.busyFor != "" {
		t.busy.Release(c.busyFor, 1)
		c.busyFor = ""
	}
}

var errAllBusy = protocol.Failuref(protocol.Overloaded,
	`all processes or sessions of the server that you may use are busy ("max_processes"); the call did not run, so try again shortly`)

// makeRoomLocked stops the connections that a user's new one with that key replaces, and returns them.
func (cr *connector) makeRoomLocked(k key, user string) ([]*conn, error) {
	replaced := cr.table.displacedBy(k)
	for _, spare := range replaced {
		cr.table.remove(spare)
		if spare.holders == 0 { // One that is being listed stops at its release.
			spare.stop()
		}
	}
	if !cr.table.isFull() {
		return replaced, nil
	}
	evicted := cr.table.toEvictFor(user)
	if evicted == nil {
		return nil, errAllBusy
	}
	cr.evictions++
	cr.seldom.Info("stopping an idle connection to make room", "user", evicted.startedBy, "max_processes", cr.options.MaxConns)
	cr.noteStateLostLocked(evicted)
	cr.stopLocked(evicted)
	return append(replaced, evicted), nil
}

// toEvictFor returns the longest-idle connection of those who hold the most, counting the user's new one.
// It returns nil if all are busy, or if the user would take one from somebody who holds fewer.
func (t *table) toEvictFor(user string) (chosen *conn) {
	held := map[string]int{user: 1}
	for _, c := range t.byKey {
		held[c.startedBy]++
	}
	usual := min(usualConns, t.options.MaxConns/2)
	excess := func(user string) int { return max(held[user]-usual, 0) }
	for _, c := range t.byKey {
		switch mine := excess(c.startedBy); {
		case c.isBusyLocked() || mine < excess(user):
		case chosen == nil, mine > excess(chosen.startedBy), mine == excess(chosen.startedBy) && c.lastUsed.Before(chosen.lastUsed):
			chosen = c
		}
	}
	return chosen
}
