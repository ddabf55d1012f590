package tasks

import (
	"time"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/share"
)

const (
	// fullFor is how long an instance that has refused a task counts as having no room for its user.
	fullFor = 250 * time.Millisecond
	// anyone asks whether there is room at all, since the anonymous user may have all of it.
	anyone = share.Anonymous
)

// seat is a user's share of an instance's slots. The worker enforces it, and an edge keeps the
// tasks that would pass it in their queue, where they hold up no other user's.
type seat struct{ instance, user string }

// countRuns adds to the runs of a user at an instance, or takes from them.
func (w *workers) countRuns(instance, user string, n int) {
	w.runs.Take(seat{instance, anyone}, n, share.Unlimited)
	if user != anyone {
		w.runs.Take(seat{instance, user}, n, share.Unlimited)
	}
}

// hasRoom reports whether an instance has room for one more call of a user, as far as this edge knows.
func (w *workers) hasRoom(instance *catalog.Instance, user string) bool {
	if instance.Manifest == nil || instance.Problem != "" {
		return false
	}
	own := seat{instance.Instance, user}
	if at, ok := w.refused.Peek(own); ok && time.Since(at) < fullFor {
		return false
	}
	total := max(int(instance.Load()), w.runs.Held(seat{instance.Instance, anyone}))
	return instance.Capacity == 0 || share.Fair(user, instance.Capacity)(w.runs.Held(own)+1, total+1)
}

// anyWithRoom returns an instance of the service that has room for a user, or nil.
func (w *workers) anyWithRoom(name, user string) *catalog.Instance {
	service := w.service(name)
	for i := 0; service != nil && i < len(service.Instances); i++ {
		if w.hasRoom(&service.Instances[i], user) {
			return &service.Instances[i]
		}
	}
	return nil
}
