package edge

import (
	"context"
	"strings"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/cancels"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/resolve"
	"github.com/weft-mcp/weft/internal/edge/view"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/sessions"
)

const topicCancel = "cancel" // a session's id, and the protocol.IDKey of a request or nothing

// errOthersSession reads to the client as if the session did not exist.
var errOthersSession = &call.Refusal{Outcome: call.Denied, Detail: "the session is another user's", Err: sessions.ErrEnded}

// Sessions begins and ends the sessions of legacy clients, and cancels their calls.
type Sessions struct {
	conn     *bus.Conn
	peers    *edges.Group
	store    *sessions.Store
	resolver *resolve.Resolver
	// running holds this edge's calls, by session. A cancel has only the client's own id, so every edge looks it up.
	running cancels.Registry
}

// Attach sets the caller's session. It fails with protocol.CodeNoSession if the
// session certainly is not this caller's, and as unavailable if the store cannot say.
func (s *Sessions) Attach(ctx context.Context, caller *call.Caller, id string) error {
	session, err := s.store.Get(ctx, caller.Identity.User, id)
	switch {
	case err != nil:
		return sessions.Failure(err)
	case session.User != caller.Identity.User:
		return errOthersSession
	case session.Endpoint != caller.Endpoint.String():
		return sessions.ErrEnded
	}
	caller.Session, caller.Client = session, session.Client
	return nil
}

// End ends the caller's session on every edge, with its calls and streams.
func (s *Sessions) End(ctx context.Context, caller *call.Caller) error {
	if err := s.store.End(ctx, caller.Session.ID); err != nil {
		return sessions.Failure(err)
	}
	s.cancel(caller.Session.ID, nil)
	return nil
}

// intercept answers the methods that concern the session itself.
func (s *Sessions) intercept(next call.Handler) call.Handler {
	return func(ctx context.Context, c *call.Call) (*protocol.Message, error) {
		switch c.Request.Method {
		case protocol.MethodInitialize:
			return s.initialize(ctx, c)
		case protocol.MethodPing:
			return c.Request.Reply(nil), nil
		case protocol.MethodSetLevel:
			return c.Request.Reply(nil), s.setLogLevel(ctx, c.Caller.Session.ID, c.Request.Text("level"))
		}
		return next(ctx, c)
	}
}

func (s *Sessions) initialize(ctx context.Context, c *call.Call) (*protocol.Message, error) {
	caller := c.Caller
	v, err := s.resolver.Endpoint(ctx, caller)
	if err != nil {
		return nil, err
	}
	session := newSession(caller, v)
	if err := s.store.Create(ctx, session); err != nil {
		return nil, sessions.Failure(err)
	}
	caller.Session = session
	if session.Counted {
		s.endSurplus(ctx, session.User, caller.MaxSessions())
	}
	return c.Request.Reply(s.resolver.Hello(ctx, caller, v).WithText("protocolVersion", session.Revision)), nil
}

func newSession(caller *call.Caller, v view.View) *sessions.Session {
	session := &sessions.Session{
		User: caller.Identity.User, Endpoint: caller.Endpoint.String(), Client: caller.Client, Catalog: v.State().String(),
		Counted: caller.MaxSessions() > 0,
	}
	// The session must not keep the request's buffer alive.
	session.Info, session.Capabilities = protocol.Marshal(session.Info), protocol.Marshal(session.Capabilities)
	return session
}

// endSurplus ends a user's sessions beyond the cap. The new one goes on even if that fails.
func (s *Sessions) endSurplus(ctx context.Context, user string, most int) {
	ended, err := s.store.Cap(ctx, user, most)
	for _, id := range ended {
		s.cancel(id, nil)
	}
	if len(ended) > 0 {
		s.conn.Log.Info("ended a user's longest idle sessions", "user", user, "ended", len(ended), "cap", most)
	}
	if err != nil {
		s.conn.Log.Warn("cannot count a user's sessions", "user", user, "cause", err)
	}
}

func (s *Sessions) setLogLevel(ctx context.Context, id, level string) error {
	if err := protocol.CheckLogLevel(level); err != nil {
		return err
	}
	return sessions.Failure(s.store.Update(ctx, id, func(session *sessions.Session) error {
		session.LogLevel = level
		return nil
	}))
}

// cancellable is the interceptor that lets a session's notifications/cancelled end the rest of the chain.
func (s *Sessions) cancellable(next call.Handler) call.Handler {
	return func(ctx context.Context, c *call.Call) (*protocol.Message, error) {
		if c.Caller.Session == nil {
			return next(ctx, c)
		}
		ctx, entry := s.running.Start(ctx, c.Caller.Session.ID, c.Request.ID)
		defer entry.Remove()
		return next(ctx, c)
	}
}

// cancel ends a session's calls with that id, or with nil all its calls, on every edge.
func (s *Sessions) cancel(session string, id []byte) {
	s.peers.Announce(topicCancel, []byte(session+" "+protocol.IDKey(id)))
	_ = s.conn.NATS.Publish(s.conn.Cancel(), []byte(bus.CancelKey(session, id))) // This one is for a call whose edge has died.
}

func (s *Sessions) onCancel(event []byte, done func()) {
	defer done()
	session, key, _ := strings.Cut(string(event), " ")
	var id []byte
	if text, isString := strings.CutPrefix(key, `"`); isString {
		id = protocol.Quote(text)
	} else if key != "" {
		id = []byte(key)
	}
	s.running.Cancel(session, id, call.ErrCancelled)
}
