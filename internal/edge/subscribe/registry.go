package subscribe

import (
	"strings"
	"sync"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/sessions"
)

const (
	topicStream = "stream" // a session's id, and that of its new stream
	maxStreams  = 100_000
)

// Registry holds the open streams of one edge, and passes events to them.
type Registry struct {
	peers *edges.Group

	mu        sync.Mutex
	byUser    map[string]map[*stream]struct{}
	bySession map[string]*stream
	count     int
}

// NewRegistry returns an empty registry.
func NewRegistry(peers *edges.Group) *Registry {
	r := &Registry{peers: peers, byUser: map[string]map[*stream]struct{}{}, bySession: map[string]*stream{}}
	peers.On(topicStream, r.onNewStream)
	return r
}

// Len returns the number of open streams.
func (r *Registry) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.count
}

func (r *Registry) add(s *stream, mostPerUser int) error {
	user, session := s.audience.User, s.audience.Session
	r.mu.Lock()
	defer r.mu.Unlock()
	if !share.Fair(user, maxStreams)(len(r.byUser[user])+1, r.count+1) {
		return protocol.Failuref(protocol.Overloaded, "this edge has no room for another stream of yours; try again shortly")
	}
	// A session's new stream takes the place of its older one.
	older := r.bySession[session]
	if older != nil {
		older.end(nil)
	} else if mostPerUser > 0 && len(r.byUser[user]) >= mostPerUser {
		return call.TooMany(mostPerUser, "streams")
	}
	r.count++
	if session != "" {
		r.bySession[session] = s
	}
	if r.byUser[user] == nil {
		r.byUser[user] = map[*stream]struct{}{}
	}
	r.byUser[user][s] = struct{}{}
	return nil
}

func (r *Registry) remove(s *stream) {
	user, session := s.audience.User, s.audience.Session
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count--
	if r.bySession[session] == s {
		delete(r.bySession, session)
	}
	delete(r.byUser[user], s)
	if len(r.byUser[user]) == 0 {
		delete(r.byUser, user)
	}
}

func (r *Registry) ofSession(id string) *stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bySession[id]
}

// announce ends the older stream of a session, on whichever edge it is. A message must go out on only one,
// and the older may be a connection that died unnoticed.
func (r *Registry) announce(s *stream) {
	r.peers.Announce(topicStream, []byte(s.audience.Session+" "+s.id))
}

func (r *Registry) onNewStream(event []byte, done func()) {
	defer done()
	session, id, _ := strings.Cut(string(event), " ")
	if s := r.ofSession(session); s != nil && s.id != id {
		s.end(nil)
	}
}

// OnSessionChange is a sessions.ChangeHandler.
func (r *Registry) OnSessionChange(id string, session *sessions.Session, done func()) {
	switch s := r.ofSession(id); {
	case s == nil:
		done()
	case session == nil:
		s.end(sessions.ErrEnded)
		done()
	default:
		s.sessionChanged(done)
	}
}

// notify queues a notice on the streams of one user or session.
func (r *Registry) notify(audience bus.Audience, n notice) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if audience.Session == "" {
		for s := range r.byUser[audience.User] {
			s.push(n)
		}
	} else if s := r.bySession[audience.Session]; s != nil && s.audience == audience {
		s.push(n)
	}
}

// OnEvent takes a worker's notification for one user or session.
func (s *Streams) OnEvent(event bus.Event) {
	switch event.Message.Method {
	case protocol.NotifyCancelled, protocol.NotifyProgress, protocol.NotifyResourceUpdated, protocol.NotifyAcknowledged:
		return // These belong to a call, which may be another service's.
	}
	if _, ok := protocol.KindChangedBy(event.Message.Method); ok {
		s.Resolver.DropManifests(event.From.Service, event.Audience)
	}
	s.Registry.notify(event.Audience, notice{service: event.From.Service, message: event.Message})
}
