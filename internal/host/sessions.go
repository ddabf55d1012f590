package host

import (
	"context"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/backoff"
)

// AwaitSessionEnd implements Events. An edge that ends a session cancels all its calls, and every instance hears that.
func (p *presence) AwaitSessionEnd(ctx context.Context, session string) bool {
	ended, entry := p.in.cancels.Start(ctx, bus.CancelKey(session, nil), nil)
	defer entry.Remove()
	<-ended.Done()

	// A cancel takes a moment, and does not reach all work that the session has started.
	isRunning := func(c *call) bool { return c.header.Session == session && c.isActive() }
	delay := backoff.Delay{Min: 10 * time.Millisecond, Max: 5 * time.Second}
	for ctx.Err() == nil && p.in.calls.has(isRunning) {
		delay.Wait(ctx)
	}
	return ctx.Err() == nil
}
