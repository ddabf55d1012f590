package edge

import (
	"context"
	"slices"

	"github.com/weft-mcp/weft/catalog"
)

// AwaitServers returns when no service is waiting for its first server to start, or when ctx ends.
func (e *Edge) AwaitServers(ctx context.Context) {
	isStarting := func(service *catalog.Service) bool {
		return service.Manifest == nil && slices.ContainsFunc(service.Instances, func(in catalog.Instance) bool { return in.Problem == "" })
	}
	e.catalog.Sync(ctx)
	for snapshot := e.catalog.Snapshot(); slices.ContainsFunc(snapshot.Services, isStarting); snapshot = e.catalog.Snapshot() {
		select {
		case <-snapshot.Replaced():
		case <-ctx.Done():
			return
		}
	}
}
