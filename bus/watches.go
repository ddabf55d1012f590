package bus

import "github.com/weft-mcp/weft/internal/share"

// MaxWatches bounds the watches of one edge, and those of one instance.
// They last as long as their streams, so they are counted apart from calls, which they would crowd out.
const MaxWatches = 100_000

// WatchLimit returns a user's share of MaxWatches.
func WatchLimit(user string) share.Limit { return share.Fair(user, MaxWatches) }
