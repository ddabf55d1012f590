package pool

import (
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/share"
)

// table holds the connections, and chooses those that are to stop. It stops none itself.
// The connector's lock guards it.
type table struct {
	sharing *sharing
	options *Options
	// byKey holds the connections that callers can get, and alive also those that have yet to end.
	byKey map[key]*conn
	alive map[*conn]struct{}
	// busy counts the busy connections in byKey, by the user who has made each so.
	busy share.Counter[string]
}

func newTable(options *Options, sharing *sharing) *table {
	return &table{sharing: sharing, options: options, byKey: map[key]*conn{}, alive: map[*conn]struct{}{}}
}

func (t *table) add(c *conn) {
	t.byKey[c.key] = c
	t.alive[c] = struct{}{}
}

func (t *table) has(c *conn) bool { return t.byKey[c.key] == c }

// remove hides a connection from new callers. It stays alive until markEnded.
func (t *table) remove(c *conn) {
	if t.has(c) {
		delete(t.byKey, c.key)
		t.vacate(c)
	}
}

// removeAll is remove for every connection, and returns them.
func (t *table) removeAll() (removed []*conn) {
	for _, c := range t.byKey {
		removed = append(removed, c)
		t.remove(c)
	}
	return removed
}

func (t *table) markEnded(c *conn) { delete(t.alive, c) }

func (t *table) move(c *conn, to key) {
	t.remove(c)
	c.key = to
	t.byKey[to] = c
}

func (t *table) isEmpty() bool { return len(t.byKey) == 0 }

func (t *table) isFull() bool { return len(t.byKey) >= t.options.MaxConns }

// takeSpare moves the process that listed an isolated server to its first caller's key. It returns nil if none fits.
func (t *table) takeSpare(k key) *conn {
	spare := t.byKey[key{era: k.era, class: k.class}]
	if spare == nil || !spare.isOpen() || !t.sharing.mayTakeSpare(k) {
		return nil
	}
	t.move(spare, k)
	return spare
}

// displacedBy returns the spare processes that must end before one starts for the key, since some servers cannot run twice.
func (t *table) displacedBy(k key) []*conn {
	if t.options.Remote || !k.hasOwner() {
		return nil
	}
	return t.open(func(c *conn) bool { return t.sharing.isSpare(c.key) })
}

// predecessors returns the processes on their way out that may hold a lock or a port which the key's new one needs.
func (t *table) predecessors(k key) (ending []*conn) {
	if t.options.Remote {
		return nil
	}
	for c := range t.alive {
		if t.options.MaxConns == 1 || c.key.owner == k.owner && c.ctx.Err() != nil {
			ending = append(ending, c)
		}
	}
	return ending
}

// idleFor returns the connections that may stop for idleness, and have not been used for that long.
func (t *table) idleFor(idle time.Duration, now time.Time) []*conn {
	return t.open(func(c *conn) bool {
		return c.holders == 0 && now.Sub(c.lastUsed) > idle && !t.sharing.listensForAll(c.key)
	})
}

// lastUsed returns the open connection that was used last, or nil.
func (t *table) lastUsed() (latest *conn) {
	for _, c := range t.byKey {
		if c.isOpen() && (latest == nil || c.lastUsed.After(latest.lastUsed)) {
			latest = c
		}
	}
	return latest
}

// ownedBy returns the connections of one owner, open or not.
func (t *table) ownedBy(owner bus.Audience) (found []*conn) {
	for k, c := range t.byKey {
		if k.owner == owner {
			found = append(found, c)
		}
	}
	return found
}

func (t *table) open(matches func(*conn) bool) (found []*conn) {
	for _, c := range t.byKey {
		if c.isOpen() && matches(c) {
			found = append(found, c)
		}
	}
	return found
}
