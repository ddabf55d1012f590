package bus

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// tellTimeout is how long news waits for an edge that has stopped answering.
const tellTimeout = time.Second

// Edges is how the edges of a fabric know of each other, and pass news around.
// Its subjects are closed to workers.
type Edges struct {
	conn *Conn
	// Self is the id of this edge.
	Self        string
	unsubscribe func()

	mu       sync.Mutex
	heard    map[string]time.Time
	handlers map[string]NewsHandler
	waiting  map[string]*telling
}

// NewsHandler takes news from any edge, this one too. It must not block, and
// must call done, now or later, once the news has taken effect.
type NewsHandler func(news []byte, done func())

// telling is news that some edges have yet to confirm.
type telling struct {
	missing   map[string]time.Time
	confirmed chan struct{}
}

// Kinds of message between edges. Every other kind is a topic of news.
const edgeHello, edgeBeat, edgeBye, edgeConfirm = "hello", "beat", "bye", "confirm"

// JoinEdges announces a new edge. Run releases its subscription.
func JoinEdges(conn *Conn) (*Edges, error) {
	e := &Edges{
		conn: conn, Self: NewID(),
		heard: map[string]time.Time{}, handlers: map[string]NewsHandler{}, waiting: map[string]*telling{},
	}
	var err error
	if e.unsubscribe, err = conn.Subscribe(conn.Fabric+".edges.*.*.*", e.receive); err != nil {
		return nil, err
	}
	e.publish(edgeHello, "-", nil)
	return e, nil
}

// Run beats until ctx ends, and then says goodbye.
func (e *Edges) Run(ctx context.Context) {
	defer e.unsubscribe()
	ticker := time.NewTicker(BeatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			e.publish(edgeBye, "-", nil)
			return
		case <-ticker.C:
			e.publish(edgeBeat, "-", nil)
			e.mu.Lock()
			if e.conn.NATS.IsConnected() {
				maps.DeleteFunc(e.heard, func(_ string, at time.Time) bool { return time.Since(at) > DeadAfter })
			}
			e.mu.Unlock()
		}
	}
}

// On sets the handler of a topic.
func (e *Edges) On(topic string, handler NewsHandler) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.handlers[topic] = handler
}

// Announce passes news to every edge, without waiting. An edge that is cut off misses it.
func (e *Edges) Announce(topic string, news []byte) {
	e.publish(topic, "-", news)
	e.handle(topic, news, func() {})
}

// Tell is Announce, but waits up to a second until every live edge has acted on the news.
func (e *Edges) Tell(ctx context.Context, topic string, news []byte) {
	id := NewID()
	e.mu.Lock()
	t := &telling{missing: maps.Clone(e.heard), confirmed: make(chan struct{})}
	t.missing[e.Self], e.waiting[id] = time.Time{}, t
	e.mu.Unlock()

	e.publish(topic, id, news)
	e.handle(topic, news, func() { e.confirm(id, e.Self) })
	select {
	case <-t.confirmed:
	case <-time.After(tellTimeout):
	case <-ctx.Done():
	}
	e.mu.Lock()
	delete(e.waiting, id)
	e.mu.Unlock()
}

func (e *Edges) publish(kind, id string, data []byte) {
	_ = e.conn.NATS.Publish(e.conn.Fabric+".edges."+kind+"."+e.Self+"."+id, data)
}

func (e *Edges) receive(msg *nats.Msg) {
	tokens := strings.Split(msg.Subject, ".")
	kind, from, id := tokens[2], tokens[3], tokens[4]
	if from == e.Self {
		return
	}
	e.mu.Lock()
	if e.heard[from] = time.Now(); kind == edgeBye {
		delete(e.heard, from)
	}
	e.mu.Unlock()
	switch kind {
	case edgeHello:
		e.publish(edgeBeat, "-", nil)
	case edgeConfirm:
		e.confirm(id, from)
	case edgeBeat, edgeBye:
	default:
		e.handle(kind, msg.Data, func() {
			if id != "-" {
				e.publish(edgeConfirm, id, nil)
			}
		})
	}
}

func (e *Edges) handle(topic string, news []byte, done func()) {
	e.mu.Lock()
	handler := e.handlers[topic]
	e.mu.Unlock()
	if handler == nil {
		done()
		return
	}
	handler(news, done)
}

func (e *Edges) confirm(id, edge string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if t := e.waiting[id]; t != nil {
		if delete(t.missing, edge); len(t.missing) == 0 {
			close(t.confirmed)
			delete(e.waiting, id)
		}
	}
}
