package catalog

import "context"

// Sync waits until the snapshot shows every beat that this process has published so far, or ctx ends.
func (c *Catalog) Sync(ctx context.Context) {
	synced := make(chan struct{})
	publish := func(context.Context) {
		c.publish()
		close(synced)
	}
	// After the flush those beats have come back, and after the barrier they are in the inbox.
	if c.conn.Flush(ctx) == nil && c.conn.NATS.Barrier(func() { c.submit(publish) }) == nil {
		select {
		case <-synced:
		case <-ctx.Done():
		}
	}
}
