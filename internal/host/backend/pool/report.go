package pool

import (
	"cmp"
	"fmt"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
)

// A server is in a crash loop once it has ended early crashLoopEnds times, each within crashLoopGap of the one before.
const crashLoopEnds, crashLoopGap = 3, time.Minute

// Report implements host.Reporter.
func (p *Pool) Report() host.Report {
	cr := p.conns
	cr.mu.Lock()
	defer cr.mu.Unlock()
	servesUsers := len(cr.table.open(func(c *conn) bool { return c.key.hasOwner() })) > 0
	return host.Report{
		Degraded: cmp.Or(cr.troubles.describe(servesUsers), p.cache.failure()),
		Pool:     bus.PoolUsage{Open: len(cr.table.byKey), Max: cr.options.MaxConns, Evicted: cr.evictions},
	}
}

// troubles remembers the failures of a server that can still be listed. The connector's lock guards it.
type troubles struct {
	// startFailure is that of the last user's connection, unless one has opened since.
	startFailure string
	earlyEnds    int
	lastEnd      time.Time
	endCause     error
}

func (t *troubles) onOpened() { t.startFailure = "" }

func (t *troubles) onFailure(owner bus.Audience, failed failure) {
	switch {
	case !failed.hadOpened && owner.User != "":
		t.startFailure = fmt.Sprintf("it does not start for its latest user, %q: %v", owner.User, failed.cause)
	case !failed.hadOpened || failed.lasted > stableAfter:
	case failed.lasted > time.Since(t.lastEnd): // It is no new attempt. One restart of a remote server ends all its sessions.
	default:
		if time.Since(t.lastEnd) > crashLoopGap {
			t.earlyEnds = 0
		}
		t.earlyEnds++
		t.lastEnd, t.endCause = time.Now(), failed.cause
	}
}

// describe returns "" if all is well. One user's failure to start is that user's own while the server runs for others.
func (t *troubles) describe(servesUsers bool) string {
	switch {
	case t.earlyEnds >= crashLoopEnds && time.Since(t.lastEnd) <= crashLoopGap:
		return t.endCause.Error()
	case servesUsers:
		return ""
	default:
		return t.startFailure
	}
}
