package telemetry

import (
	"context"
	"time"

	"github.com/weft-mcp/weft/edge"
)

var tasksQueued = describe("weft_tasks_queued", "Tasks that wait for the service, in the whole fabric. Every edge reports the same.", "service")

// WatchQueues adds the depth of each service's queue of tasks. It is left out while the store does not answer.
func (r *Registry) WatchQueues(e *edge.Edge, read func(context.Context) (map[string]int, error)) {
	r.collect(func(s scrape) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		depths, err := read(ctx)
		if err != nil {
			return
		}
		for _, service := range e.Catalog().Services {
			if depth := depths[service.Name]; depth > 0 || service.Manifest != nil && service.Manifest.Queues() {
				s.gauge(tasksQueued, depth, service.Name)
			}
		}
	})
}
