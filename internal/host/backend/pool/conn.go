package pool

import (
	"context"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/protocol"
)

// maxCallers bounds how many sessions a connection remembers.
const maxCallers = 1024

// purpose is why a connection is acquired.
type purpose int

const (
	calling   purpose = iota
	watching          // holds a subscription, which does not make a connection busy
	listing           // does not count as use for the idle timeout
	notifying         // starts no connection
)

// conn is one upstream, and who uses it.
//
//	start ──▶ opening ──▶ open ──▶ ending ──▶ ended
//	             │                   ▲
//	             └─── it fails ──────┘
//
// Leaving "opening" closes ready. It is ending once the connector has called stop, or the server has gone.
type conn struct {
	user  string // for whom it is dialled
	ctx   context.Context
	stop  context.CancelFunc
	ended chan struct{}

	// Either err or the three fields after it are set when ready closes.
	ready    chan struct{}
	err      error
	upstream Upstream
	peer     *peer.Peer
	era      protocol.Era

	legacy legacyClient
	lists  connLists // guarded by the listCache's lock

	// The rest is guarded by the connector's lock.
	key key
	// startedBy is the user whose request has started it, and busyFor the one whose share it takes. Both are empty for the pool itself.
	startedBy, busyFor string
	// holders counts who has acquired it, watchers those of them who are watching, and calls those who are calling.
	holders, watchers, calls int
	changes                  changePacer
	held                     heldChanges
	// draining says that it stops as soon as it is not busy.
	draining bool
	// isPinged says that stopIfHung is waiting for it.
	isPinged bool
	lastUsed time.Time
	// asks counts how often edges have been asked about its callers since then.
	asks int
	// callers are the latest who have made a call. They are noted only if the connection has an owner.
	callers *simplelru.LRU[bus.Audience, struct{}]
}

func newConn(ctx context.Context, k key, user string) *conn {
	c := &conn{
		user: user, key: k, ready: make(chan struct{}), ended: make(chan struct{}),
		callers: recent.New[bus.Audience, struct{}](maxCallers), changes: newChangePacer(), held: newHeldChanges(),
	}
	c.ctx, c.stop = context.WithCancel(ctx)
	return c
}

func (c *conn) isOpen() bool { return isClosed(c.ready) && c.err == nil }

// ping returns the server's refusal too, which is a sign of life.
func (c *conn) ping(ctx context.Context) error {
	method := protocol.MethodPing
	if c.era == protocol.Modern {
		method = protocol.MethodDiscover // That era has no ping.
	}
	_, err := c.peer.Request(ctx, nil, method, nil)
	return err
}

func (c *conn) isBusyLocked() bool { return c.holders > c.watchers }

func (c *conn) enterLocked(why purpose, audience bus.Audience) {
	c.holders++
	if why == watching {
		c.watchers++
	}
	if why == calling {
		c.calls++
	}
	if why == calling && c.key.hasOwner() {
		c.callers.Add(audience, struct{}{})
	}
}

func (c *conn) leaveLocked(why purpose) {
	c.holders--
	if why == watching {
		c.watchers--
	}
	if why == calling {
		c.calls--
		c.changes.onCall()
	}
	// Edges ask for lists by themselves, which is no sign that the process is wanted.
	if why != listing {
		c.markUsedLocked()
	}
}

func (c *conn) markUsedLocked() { c.lastUsed, c.asks = time.Now(), 0 }

// keptByLocked returns the clients for whom the connection stays. If it may have forgotten some, those are all of its user's.
func (c *conn) keptByLocked() []bus.Audience {
	if c.callers.Len() == maxCallers {
		return []bus.Audience{c.key.owner}
	}
	return c.callers.Keys()
}

// soleSessionLocked returns the session that has used the connection, if no other caller has.
func (c *conn) soleSessionLocked() (bus.Audience, bool) {
	audience, _, _ := c.callers.GetOldest()
	return audience, c.callers.Len() == 1 && audience.Session != ""
}
