package edges

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/backoff"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/protocol"
)

const (
	reportInterval = time.Second
	roundTimeout   = 2 * time.Second
	// A report is current for currentFor after it was first read, and knows of an instance that was in use reportLag before it was written.
	currentFor = 3 * time.Second
	reportLag  = time.Second
	// An edge is dead when it has stored no report for deadAfter, all through which this one could. After a cut, one
	// side cannot write until the node that reaches both leads, and that takes NATS up to 10 s.
	deadAfter = 15 * time.Second
	// leaseTime is how long after a report its edge can be sure that nobody takes it for dead.
	leaseTime = deadAfter - 3*time.Second
	reportTTL = 10 * time.Minute
)

// Roster tells a death from a cut. A NATS cluster forwards nothing around a cut route, so to an edge on one
// side all that is on the other falls silent. But both still reach the store, through the third node. So each edge
// stores every second which instances it hears, and reads what the others hear. Two rules follow:
//
//   - An instance is gone only when no edge hears it.
//   - An edge that lacks what another hears looks for a better node, and steps aside if there is none.
//
// A single server has no route to cut. There the roster does no I/O, and an edge's own view is the truth.
type Roster struct {
	group    *Group
	conn     *bus.Conn
	bucket   *kv.Store
	isMoving atomic.Bool

	// Only Run uses these.
	targets    func() []*bus.Target
	moved      time.Time // when this edge last changed its node
	nextSearch time.Time
	searches   backoff.Delay

	mu          sync.Mutex
	isClustered bool
	witnesses   map[string]*witness // by edge
	// The store has answered every round from answeredFrom to answeredAt.
	answeredFrom, answeredAt time.Time
	isAnswering              bool
	// From leaseFrom to leaseUntil, no other edge has a reason to disregard this one.
	leaseFrom, leaseUntil time.Time
	// isStuck says that this edge lacks something, and has found no better node.
	isStuck bool
	problem error
}

func newRoster(g *Group) (*Roster, error) {
	bucket, err := kv.New(g.conn, "edges", reportTTL)
	return &Roster{
		group: g, conn: g.conn, bucket: bucket, searches: backoff.Delay{Min: 4 * time.Second, Max: time.Minute},
		isClustered: g.conn.NATS.ConnectedClusterName() != "", witnesses: map[string]*witness{}, answeredAt: time.Now(),
	}, err
}

// Run reports the instances that targets returns, until ctx ends.
func (r *Roster) Run(ctx context.Context, targets func() []*bus.Target) {
	r.targets = targets
	for !r.noteCluster() {
		if !pause.For(ctx, reportInterval) {
			return
		}
	}
	_ = r.bucket.Open(ctx) // Otherwise the first write makes it.
	defer r.bucket.Drop(r.group.Self)
	for ctx.Err() == nil {
		began, own := time.Now(), r.ownReport()
		r.exchange(ctx, &own, true)
		if wanted, isShort := r.judge(&own); isShort && time.Now().After(r.nextSearch) {
			r.search(ctx, &own, wanted)
		}
		pause.For(ctx, reportInterval-time.Since(began))
	}
}

// noteCluster reports whether the bus is a cluster. An operator may make it one at any time.
func (r *Roster) noteCluster() bool {
	isClustered := r.conn.NATS.ConnectedClusterName() != ""
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isClustered = r.isClustered || isClustered
	return r.isClustered
}

func (r *Roster) ownReport() report {
	after := time.Now().Add(-heardWithin)
	if r.moved.After(after) {
		after = r.moved
	}
	own := newReport(r.conn.NATS.ConnectedServerId(), r.targets(), after)
	r.mu.Lock()
	defer r.mu.Unlock()
	own.Aside, own.Blind = r.problem != nil, time.Since(r.answeredAt) > currentFor
	return own
}

// exchange stores this edge's report and reads the others. It reports whether the store has answered.
func (r *Roster) exchange(ctx context.Context, own *report, compares bool) bool {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	began := time.Now()
	// The write comes first, since a deposed leader would still answer the reads.
	_, err := r.bucket.Put(ctx, r.group.Self, protocol.Marshal(own))
	isStored := err == nil
	var entries map[string]kv.Entry
	if isStored || errors.Is(err, kv.ErrRefused) { // A store that is full refuses every edge.
		entries, err = r.readOthers(ctx)
	} else if errors.Is(err, kv.ErrAccount) { // The status says so. With no roster, each edge goes by its own view.
		err = nil
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		if !r.isAnswering || began.Sub(r.answeredAt) > currentFor {
			r.answeredFrom = began
		}
		r.answeredAt = time.Now()
		r.takeLocked(entries, own, compares && r.group.InTouch())
	}
	r.isAnswering = err == nil
	hearsAll := r.findHiddenLocked()
	if !own.Aside && (isStored || hearsAll && r.group.InTouch()) {
		if began.After(r.leaseUntil) {
			r.leaseFrom = began
		}
		r.leaseUntil = began.Add(leaseTime)
	}
	return r.isAnswering
}

func (r *Roster) readOthers(ctx context.Context) (map[string]kv.Entry, error) {
	entries := map[string]kv.Entry{}
	for after := uint64(0); ; {
		entry, err := r.bucket.Next(ctx, "*", after)
		if errors.Is(err, kv.ErrNotFound) {
			return entries, nil
		} else if err != nil {
			return nil, err
		}
		after = entry.Revision
		if entry.Key != r.group.Self && len(entry.Value) > 0 {
			entries[entry.Key] = entry
		}
	}
}

// takeLocked makes witnesses of the stored reports, and removes those of dead edges.
func (r *Roster) takeLocked(entries map[string]kv.Entry, own *report, compares bool) {
	known := r.witnesses
	r.witnesses = map[string]*witness{}
	for id, entry := range entries {
		w := known[id]
		if w == nil {
			w = &witness{}
		}
		if w.revision != entry.Revision {
			*w = witness{revision: entry.Revision, written: entry.Written, changed: r.answeredAt, lacked: w.lacked}
			_ = json.Unmarshal(entry.Value, &w.report) // One that is damaged lists nothing.
			if compares {
				w.compare(own)
			}
		}
		r.witnesses[id] = w
		if r.isDeadLocked(w) {
			w.lacked = nil
			r.bucket.Drop(id)
		}
	}
}

func (r *Roster) isDeadLocked(w *witness) bool {
	return min(r.answeredAt.Sub(w.changed), r.answeredAt.Sub(r.answeredFrom)) > deadAfter
}

// findHiddenLocked tells the group of the edges that seem to be alive although it does not hear them, and of those
// that stand aside. It reports whether the group hears every edge that is not dead.
func (r *Roster) findHiddenLocked() (hearsAll bool) {
	var hidden, aside []string
	hearsAll = true
	for id, w := range r.witnesses {
		switch {
		case r.isDeadLocked(w):
		case r.group.hears(id):
			w.outlastedStore = time.Since(r.answeredAt) > 2*bus.DeadAfter
			if w.Aside {
				aside = append(aside, id)
			}
		default:
			hearsAll = false
			if !r.isAnswering || time.Since(w.changed) < currentFor {
				hidden = append(hidden, id)
			}
		}
	}
	if r.problem != nil {
		aside = append(aside, r.group.Self)
	}
	r.group.setRoster(hidden, aside)
	return hearsAll
}

// judge decides whether this edge stands aside. If it falls short of others, it returns the instances that it lacks.
func (r *Roster) judge(own *report) (wanted []bus.Address, isShort bool) {
	if !r.group.InTouch() { // An edge that is off the bus lacks everything, and knows it.
		return nil, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	short, isStranded := shortfallOf(own, r.witnesses), r.isStrandedLocked()
	isShort = isStranded || len(short.instances) > 0
	var problem error
	switch {
	case !isShort && r.problem != nil && time.Since(r.answeredFrom) <= (provenAfter+1)*reportInterval:
		problem = r.problem // The store is back, but it takes a few reports to show what else the edge lacks.
	case !isShort:
		r.isStuck, r.nextSearch = false, time.Time{}
		r.searches.Reset()
	case !r.isStuck:
	case isStranded:
		problem = errors.New("the edge's NATS node reaches neither the store nor all the other edges")
	case short.service != "":
		problem = fmt.Errorf("the edge's NATS node does not reach the service %q, which other edges reach", short.service)
	case short.isOutranked:
		problem = errors.New("the edge's NATS node does not reach all the workers that other edges reach")
	}
	if problem != nil {
		r.leaseUntil = time.Time{}
	}
	if problem != nil && r.problem == nil {
		r.conn.Log.Error("not ready; check the routes of the NATS cluster, and give --nats the URL of every node", "cause", problem)
	} else if problem == nil && r.problem != nil {
		r.conn.Log.Info("ready again")
	}
	r.problem = problem
	return short.instances, isShort
}

// IsStranded reports whether the store and another edge have fallen silent together, for longer than an election takes.
func (r *Roster) IsStranded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.isStrandedLocked()
}

func (r *Roster) isStrandedLocked() bool {
	if time.Since(r.answeredAt) < deadAfter {
		return false
	}
	for id, w := range r.witnesses {
		if !r.group.hears(id) && !w.outlastedStore && !r.isDeadLocked(w) {
			return true
		}
	}
	return false
}

// Problem returns why this edge stands aside, or nil.
func (r *Roster) Problem() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.problem
}

// IsGone reports whether it is certain that no other edge reaches an instance, which was in use at that time.
func (r *Roster) IsGone(at bus.Address, inUse time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.allLocked(inUse, func(w *witness) bool { return !w.lists(at) })
}

// IsOutOfService is IsGone, but an edge that stays ready through a cut disregards those that stand aside.
func (r *Roster) IsOutOfService(at bus.Address, inUse time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.allLocked(inUse, func(w *witness) bool { return !w.lists(at) || w.Aside && r.isStuck && r.problem == nil })
}

// allLocked reports whether every live edge has reported after that time, and its report passes the test.
func (r *Roster) allLocked(after time.Time, test func(*witness) bool) bool {
	if !r.isClustered {
		return true
	}
	if !r.isAnswering || time.Since(r.answeredAt) > currentFor {
		return false
	}
	for _, w := range r.witnesses {
		if !r.isDeadLocked(w) && (w.written.Before(after.Add(reportLag)) || !test(w)) {
			return false
		}
	}
	return true
}

// IsHeardElsewhere reports whether another edge hears an instance just now.
func (r *Roster) IsHeardElsewhere(at bus.Address) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.witnesses {
		if time.Since(w.changed) < currentFor && w.Heard.has(at) {
			return true
		}
	}
	return false
}

// HasCountedSince reports whether the other edges have heeded this one's reports ever since that time.
// If so, none has taken an instance for gone that this edge has heard all along.
func (r *Roster) HasCountedSince(then time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.isClustered || time.Now().Before(r.leaseUntil) && !then.Before(r.leaseFrom)
}
