package pool

import (
	"context"
	"errors"
	"time"

	"github.com/weft-mcp/weft/protocol"
)

// A process that serves one request at a time answers nothing more once a call hangs in it, and it does not exit.

// pingWait is how long after the timeout of its oldest call a process may leave a ping unanswered.
const pingWait = 10 * time.Second

var errHung = errors.New("it has not answered its oldest call, nor a ping")

// onAbandoned follows the end of a process's oldest call with no answer. Cause is why it ended.
func (cr *connector) onAbandoned(c *conn, cause error) {
	hasTimedOut := protocol.AsError(cause).Reason == protocol.Timeout
	if cr.options.Remote && hasTimedOut {
		cr.outages.suspect()
	}
	cr.mu.Lock()
	defer cr.mu.Unlock()
	if cr.options.Remote || c.isPinged || c.ctx.Err() != nil {
		return
	}
	wait := pingWait
	if !hasTimedOut {
		wait += cr.options.CallTimeout // The server may not have heard the cancel, and be working still.
	}
	c.isPinged = true
	cr.group.Go(func() { cr.stopIfHung(c, wait) })
}

func (cr *connector) stopIfHung(c *conn, wait time.Duration) {
	ctx, cancel := context.WithTimeoutCause(c.ctx, wait, errHung)
	defer cancel()
	hasCaughtUp := c.peer.WatchAnswers() // Some servers ignore a ping, and yet work.
	err := c.ping(ctx)
	isHung := errors.Is(err, errHung) && !hasCaughtUp()

	cr.mu.Lock()
	defer cr.mu.Unlock()
	c.isPinged = false
	if !isHung {
		return
	}
	cr.options.Log.Warn("restarting a server that hangs", "user", c.user, "cause", err)
	cr.noteStateLostLocked(c)
	cr.stopLocked(c)
	if !c.key.hasOwner() {
		cr.cache.invalidate() // The host's next Describe starts it again.
	}
}
