// Package edges is how the edges of a fabric know of each other, and pass events around.
package edges

import (
	"context"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/weft-mcp/weft/bus"
)

const (
	// ConfirmTimeout is how long a broadcast waits for an edge that has stopped answering.
	ConfirmTimeout = time.Second
	// Edges beat often enough to notice a silence before an event that it hides matters.
	edgeBeatInterval = 250 * time.Millisecond
	overdueAfter     = 900 * time.Millisecond
)

// Group is how the edges of a fabric know of each other, and pass events around.
// Its subjects are closed to workers.
type Group struct {
	conn *bus.Conn
	// Self is the id of this edge.
	Self string
	// Roster knows what the bus hides from this edge. Its owner runs it.
	Roster *Roster

	unsubscribe func()
	joined      time.Time
	echo        atomic.Int64 // when, after joined, this edge last heard itself

	sending sync.Mutex
	sent    int // events

	mu      sync.Mutex
	others  map[string]otherEdge
	lastGap time.Time // when an event last turned out to be missing
	overdue time.Time // when the longest silence of another edge becomes suspect, or zero
	// The roster says which edges are alive although they are not heard, and which stand aside.
	hidden, aside []string
	handlers      map[string]Handler
	waiting       map[string]*broadcast
}

type otherEdge struct {
	lastSeen time.Time
	events   int // that came from it
}

// Handler takes an event from any edge, this one too. It must not block, and
// must call done, now or later, once the event has taken effect.
type Handler func(event []byte, done func())

// broadcast is an event that some edges have yet to confirm.
type broadcast struct {
	missing   map[string]otherEdge
	confirmed chan struct{}
}

// Kinds of message between edges. Every other kind is the topic of an event.
const edgeHello, edgeBeat, edgeBye, edgeConfirm = "hello", "beat", "bye", "confirm"

// Join announces a new edge. Run releases its subscription.
func Join(conn *bus.Conn) (*Group, error) {
	g := &Group{
		conn: conn, Self: bus.NewID(), joined: time.Now(),
		others: map[string]otherEdge{}, handlers: map[string]Handler{}, waiting: map[string]*broadcast{},
	}
	var err error
	g.Roster, err = newRoster(g)
	if err != nil {
		return nil, err
	}
	g.unsubscribe, err = conn.Subscribe(conn.Fabric+".edges.*.*.*", g.receive)
	if err != nil {
		return nil, err
	}
	g.publish(edgeHello, "-", nil)
	return g, nil
}

// Run beats until ctx ends, and then says goodbye.
func (g *Group) Run(ctx context.Context) {
	defer g.unsubscribe()
	reconnected, release := g.conn.OnReconnect()
	defer release()
	ticker := time.NewTicker(edgeBeatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			g.publish(edgeBye, "-", nil)
			return
		case <-reconnected:
			g.mu.Lock()
			g.lastGap = time.Now()
			g.mu.Unlock()
		case <-ticker.C:
			g.publish(edgeBeat, "-", nil)
			g.dropSilent()
		}
	}
}

// Live returns the ids of the edges that this one hears, itself included.
func (g *Group) Live() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	live := []string{g.Self}
	for id := range g.others {
		live = append(live, id)
	}
	slices.Sort(live)
	return live
}

func (g *Group) hears(edge string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, ok := g.others[edge]
	return ok
}

func (g *Group) setRoster(hidden, aside []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.hidden) > 0 {
		g.lastGap = time.Now()
	}
	g.hidden, g.aside = hidden, aside
}

// IsSplit reports whether some edge seems to be alive although this one does not hear it.
func (g *Group) IsSplit() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.hidden) > 0
}

// IsHidden reports whether an edge is one of those.
func (g *Group) IsHidden(edge string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Contains(g.hidden, edge)
}

// Owns shares named jobs among the live edges, less those that stand aside. Two that disagree about who is alive may both do one.
func (g *Group) Owns(job string) bool {
	live := g.Live()
	g.mu.Lock()
	ready := slices.DeleteFunc(slices.Clone(live), func(id string) bool { return slices.Contains(g.aside, id) })
	g.mu.Unlock()
	if len(ready) > 0 {
		live = ready
	}
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(job))
	return int(hash.Sum32()%uint32(len(live))) == slices.Index(live, g.Self)
}

// InTouch reports whether this edge has just heard its own beat, so that the silence
// of others means something. A connection takes seconds to notice that it is dead.
func (g *Group) InTouch() bool {
	return time.Since(g.joined)-time.Duration(g.echo.Load()) < 2*edgeBeatInterval
}

func (g *Group) dropSilent() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.overdue = time.Time{}
	for id, other := range g.others {
		if g.InTouch() && time.Since(other.lastSeen) > bus.DeadAfter {
			delete(g.others, id)
			g.lastGap = time.Now()
		} else if due := other.lastSeen.Add(overdueAfter); g.overdue.IsZero() || due.Before(g.overdue) {
			g.overdue = due
		}
	}
}

// MissedEventsSince reports whether this edge may lack an event that was sent after that
// time: it was off the bus, a beat showed a gap, or another edge is silent or hidden now.
func (g *Group) MissedEventsSince(then, now time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return then.Before(g.lastGap) || !g.overdue.IsZero() && now.After(g.overdue) || len(g.hidden) > 0
}

// On sets the handler of a topic.
func (g *Group) On(topic string, handler Handler) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.handlers[topic] = handler
}

// Announce passes an event to every edge, without waiting. An edge that is cut off misses it.
func (g *Group) Announce(topic string, event []byte) {
	g.publish(topic, "-", event)
	g.handle(topic, event, func() {})
}

// Broadcast is Announce, but waits up to a second until every live edge has acted on the event.
// One that is hidden cannot, but by then no longer trusts its caches.
func (g *Group) Broadcast(ctx context.Context, topic string, event []byte) {
	id := bus.NewID()
	g.mu.Lock()
	pending := &broadcast{missing: maps.Clone(g.others), confirmed: make(chan struct{})}
	pending.missing[g.Self], g.waiting[id] = otherEdge{}, pending
	for _, hidden := range g.hidden {
		pending.missing[hidden] = otherEdge{}
	}
	g.mu.Unlock()

	g.publish(topic, id, event)
	g.handle(topic, event, func() { g.confirm(id, g.Self) })
	select {
	case <-pending.confirmed:
	case <-time.After(ConfirmTimeout):
	case <-ctx.Done():
	}
	g.mu.Lock()
	delete(g.waiting, id)
	g.mu.Unlock()
}

func isEvent(kind string) bool {
	return kind != edgeHello && kind != edgeBeat && kind != edgeBye && kind != edgeConfirm
}

// publish counts events, and puts the count into each beat, in the order of sending.
func (g *Group) publish(kind, id string, data []byte) {
	g.sending.Lock()
	defer g.sending.Unlock()
	if isEvent(kind) {
		g.sent++
	} else if kind != edgeConfirm {
		data = strconv.AppendInt(nil, int64(g.sent), 10)
	}
	_ = g.conn.NATS.Publish(g.conn.Fabric+".edges."+kind+"."+g.Self+"."+id, data)
}

func (g *Group) receive(msg *nats.Msg) {
	tokens := strings.Split(msg.Subject, ".")
	kind, from, id := tokens[2], tokens[3], tokens[4]
	if from == g.Self {
		g.echo.Store(int64(time.Since(g.joined)))
		return
	}
	g.markSeen(from, kind, msg.Data)
	switch kind {
	case edgeHello:
		g.publish(edgeBeat, "-", nil)
	case edgeConfirm:
		g.confirm(id, from)
	case edgeBeat, edgeBye:
	default:
		g.handle(kind, msg.Data, func() {
			if id != "-" {
				g.publish(edgeConfirm, id, nil)
			}
		})
	}
}

func (g *Group) markSeen(from, kind string, data []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	other := otherEdge{lastSeen: time.Now(), events: g.others[from].events}
	if isEvent(kind) {
		other.events++
	} else if sent, err := strconv.Atoi(string(data)); err == nil && sent != other.events {
		other.events, g.lastGap = sent, other.lastSeen
	}
	g.others[from] = other
	if kind == edgeBye {
		delete(g.others, from)
	}
}

func (g *Group) handle(topic string, event []byte, done func()) {
	g.mu.Lock()
	handler := g.handlers[topic]
	g.mu.Unlock()
	if handler == nil {
		done()
		return
	}
	handler(event, done)
}

func (g *Group) confirm(id, edge string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if pending := g.waiting[id]; pending != nil {
		delete(pending.missing, edge)
		if len(pending.missing) == 0 {
			close(pending.confirmed)
			delete(g.waiting, id)
		}
	}
}
