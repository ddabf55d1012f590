package pool

import (
	"context"

	"github.com/weft-mcp/weft/protocol"
)

// discoverFirst lets a remote server say that it has no legacy revision, so that it never gets an initialize,
// which breaks the modern era's rules for HTTP. A process is not asked, since its first handshake fixes its era.
func (p *prober) discoverFirst(ctx context.Context) {
	if p.options.Remote && p.options.Only == nil {
		_, _ = p.list(ctx, protocol.Modern, leastCapable) // If the server cannot be used, the probe's next step says so.
	}
}
