package pool

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/upstream/peer"
)

// A remote server can go away while its worker stays. Edges choose another instance only if this one reports
// a problem, which it does by failing Describe. One failed request proves too little, so it only prompts a check.
//
//	trusted ── a request gets no answer ──▶ suspected ── the check fails ──▶ down
//	   ▲                                       │                              │
//	   └────────────────── a check passes ─────┴──────────────────────────────┘

const (
	// A server is checked each checkInterval for checkEagerly after its last failure, and then at the host's slower pace.
	checkInterval, checkEagerly = 500 * time.Millisecond, 30 * time.Second
)

var errSilent = fmt.Errorf("%w: it has not answered for %v", peer.ErrServerDown, pingWait)

// outages finds out whether a remote server is down for everyone. It is safe for concurrent use.
type outages struct {
	pool *Pool
	// suspectedAt is nil while the server is trusted.
	suspectedAt atomic.Pointer[time.Time]
	// answersAnonymous says that the server has answered the user who makes the check, if only to refuse.
	answersAnonymous atomic.Bool
}

// suspect takes a request that the server has not answered.
func (o *outages) suspect() { o.suspectedAt.Store(new(time.Now())) }

// watch has the host describe the server, and so check it, for as long as it is suspected.
func (o *outages) watch(ctx context.Context, events host.Events) {
	every(ctx, checkInterval, func() {
		if at := o.suspectedAt.Load(); at != nil && time.Since(*at) < checkEagerly {
			events.Changed()
		}
	})
}

// check fails if a suspected server answers neither a connection that it has, nor a new one.
func (o *outages) check(ctx context.Context) error {
	suspected := o.suspectedAt.Load()
	if suspected == nil {
		return nil
	}
	if c := o.pool.conns.lastUsed(); c == nil || errors.Is(withinPingWait(ctx, c.ping), peer.ErrServerDown) {
		err := withinPingWait(ctx, func(ctx context.Context) error { return o.pool.Try(ctx, bus.Anonymous) })
		if o.isOutage(err) {
			return err
		}
	}
	o.suspectedAt.CompareAndSwap(suspected, nil)
	return nil
}

func withinPingWait(ctx context.Context, ask func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, pingWait, errSilent)
	defer cancel()
	return ask(ctx)
}

// isOutage takes the outcome of listing the server for the anonymous user, and reports whether all users would fail so.
// Where each user has a server behind a proxy, that one has none, and the proxy's 502 says nothing of the others.
func (o *outages) isOutage(err error) bool {
	if !errors.Is(err, peer.ErrServerDown) {
		o.answersAnonymous.Store(true)
		return false
	}
	isUnreachable := errors.Is(err, host.ErrNotStarted)
	return isUnreachable || !o.pool.options.PerCaller || o.answersAnonymous.Load()
}
