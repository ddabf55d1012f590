package edge

import "github.com/weft-mcp/weft/catalog"

// Snapshot returns the whole catalog, whatever the rules hide from callers.
func (e *Edge) Snapshot() *catalog.Snapshot { return e.catalog.Snapshot() }

// StreamCount returns how many standing streams the edge holds.
func (e *Edge) StreamCount() int {
	e.streams.mu.Lock()
	defer e.streams.mu.Unlock()
	return e.streams.count
}
