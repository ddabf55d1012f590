package pool

import (
	"context"
	"maps"
	"slices"
	"time"
)

// restartGrace is how long running calls may hold up a restart, whose cause may be that they hang.
const restartGrace = 10 * time.Second

// restart ends every connection once its calls have finished. Calls that come meanwhile get new ones.
func (p *Pool) restart(ctx context.Context) {
	<-p.watching
	p.options.Log.Info("restarting the server")
	p.mu.Lock()
	old := slices.Collect(maps.Values(p.conns))
	for _, c := range old {
		if p.forget(c); c.isOpen() {
			p.bereave(c)
		}
	}
	p.setbacks.Purge()
	p.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, restartGrace)
	defer cancel()
	for busy := slices.Clone(old); len(busy) > 0; {
		p.mu.Lock()
		busy = slices.DeleteFunc(busy, func(c *conn) bool {
			isFree := c.users <= c.followers || ctx.Err() != nil
			if isFree {
				c.stop()
			}
			return isFree
		})
		p.mu.Unlock()
		time.Sleep(10 * time.Millisecond)
	}
	for _, c := range old {
		<-c.ended
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.describeAgain()
}
