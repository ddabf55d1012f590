package edges

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/pause"
)

const (
	maxMoves = 8
	// stayTime is enough for the instances to answer the roll that follows a reconnect. Each reconnect
	// also gives them bus.DeadAfter anew, so none is given up during a search.
	stayTime = 1200 * time.Millisecond
)

// How good a node is.
const (
	hasNothing = iota
	hasStore
	hasEverything
)

// search tries the nodes that the connection knows, in turn. It stays at one that reaches both the wanted instances and those
// in this edge's report. Otherwise it comes back, unless another node has the store that this one lacks.
// With one URL it reconnects all the same, since that may be a load balancer's.
//
// The edge repeats its report meanwhile, so that the others draw no conclusions from what it hears on the way.
func (r *Roster) search(ctx context.Context, own *report, wanted []bus.Address) {
	r.conn.Log.Warn("other edges reach what this one does not; trying other NATS nodes", "node", r.conn.NATS.ConnectedServerName(), "instances", len(wanted))
	wanted = slices.AppendSeq(wanted, own.Heard.all)
	grades := map[string]int{own.Node: hasStore}
	if r.IsStranded() {
		grades[own.Node] = hasNothing
	}

	grade := hasNothing
	for moves := 0; moves < maxMoves && grade != hasEverything && r.move(ctx); moves++ {
		here, isAnswered := r.ownReport(), r.exchange(ctx, own, false)
		if known, isBack := grades[here.Node]; isBack && known == slices.Max(slices.Collect(maps.Values(grades))) {
			break
		}
		lacksAny := slices.ContainsFunc(wanted, func(at bus.Address) bool { return !here.Heard.has(at) })
		switch {
		case !lacksAny && (isAnswered || grades[own.Node] == hasStore):
			grade = hasEverything
			r.conn.Log.Info("moved to a NATS node that reaches everything", "node", r.conn.NATS.ConnectedServerName())
		case isAnswered:
			grades[here.Node] = hasStore
		default:
			grades[here.Node] = hasNothing
		}
	}
	r.nextSearch = time.Now().Add(r.searches.Next())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isStuck = grade != hasEverything
}

// IsMoving reports whether this edge has just left a node of its own accord, and is about to reach the next.
func (r *Roster) IsMoving() bool { return r.isMoving.Load() }

// move goes on to the connection's next node, and waits there. It reports false when ctx has ended.
func (r *Roster) move(ctx context.Context) bool {
	reconnected, release := r.conn.OnReconnect()
	defer release()
	r.isMoving.Store(true)
	_ = r.conn.NATS.ForceReconnect() // It fails only on a closed connection.
	select {
	case <-reconnected:
	case <-time.After(bus.DeadAfter):
	case <-ctx.Done():
	}
	r.isMoving.Store(false)
	r.moved = time.Now()
	return pause.For(ctx, stayTime)
}
