package edge

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/policy"
	"github.com/weft-mcp/weft/protocol"
)

const (
	topicUsage = "usage"
	// usageInterval is how long the edges may each hand out the same allowance.
	usageInterval = 50 * time.Millisecond
	usageBatch    = 200
	maxMeters     = 1 << 20
)

// rates holds each user to a rate across all edges, with no store on the path of
// a call. Each use books a share of the period, and the edges tell each other what
// they have booked. What they let through twice, the user pays back by waiting.
type rates struct {
	edges *bus.Edges

	mu     sync.Mutex
	booked map[meter]time.Time // until when
	untold map[meter]time.Duration
}

// meter has the rate in it, so that a change of the rules starts afresh.
type meter struct {
	User, What string
	policy.Rate
}

type usage struct {
	Meter  meter
	Booked time.Duration
}

func newRates(edges *bus.Edges) *rates {
	r := &rates{edges: edges, booked: map[meter]time.Time{}, untold: map[meter]time.Duration{}}
	edges.On(topicUsage, r.hear)
	return r
}

// take books one use, or returns how long to wait for one.
func (r *rates) take(m meter) (wait time.Duration) {
	if m.Count == 0 {
		return 0
	}
	now, cost := time.Now(), m.Interval()
	r.mu.Lock()
	defer r.mu.Unlock()
	if wait = r.ahead(m, now) + cost - m.Period; wait > 0 {
		return wait
	}
	if !r.book(m, now, cost) {
		return time.Second
	}
	r.untold[m] += cost
	return 0
}

func (r *rates) ahead(m meter, now time.Time) time.Duration { return max(0, r.booked[m].Sub(now)) }

func (r *rates) book(m meter, now time.Time, cost time.Duration) bool {
	if _, isKnown := r.booked[m]; !isKnown && len(r.booked) >= maxMeters {
		return false
	}
	r.booked[m] = now.Add(r.ahead(m, now) + cost)
	return true
}

func (r *rates) hear(news []byte, done func()) {
	defer done()
	var from string
	var usages []usage
	body, err := bus.SplitHead(news, &from)
	if err != nil || from == r.edges.Self || json.Unmarshal(body, &usages) != nil {
		return
	}
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, u := range usages {
		r.book(u.Meter, now, u.Booked)
	}
}

// run tells the other edges of this one's usage, until ctx ends.
func (r *rates) run(ctx context.Context) {
	tell, sweep := time.NewTicker(usageInterval), time.NewTicker(10*time.Second)
	defer tell.Stop()
	defer sweep.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tell.C:
			for batch := range slices.Chunk(r.takeUntold(), usageBatch) {
				r.edges.Announce(topicUsage, append(bus.AppendHead(nil, r.edges.Self), protocol.Marshal(batch)...))
			}
		case now := <-sweep.C:
			r.mu.Lock()
			maps.DeleteFunc(r.booked, func(_ meter, until time.Time) bool { return until.Before(now) })
			r.mu.Unlock()
		}
	}
}

func (r *rates) takeUntold() (usages []usage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for m, booked := range r.untold {
		usages = append(usages, usage{m, booked})
	}
	clear(r.untold)
	return usages
}
