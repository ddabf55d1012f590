package web

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/listen"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/protocol"
)

// idleTimeout is above the 600 s for which Google's load balancer keeps a connection. If the
// edge closed one first, a request that was just being sent on it would fail.
const idleTimeout = 11 * time.Minute

var errNoConnection = protocol.Failuref(protocol.Overloaded, "this edge has no room for another connection of yours; close one, or try again shortly")

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, listen.ConnOf(conn))
}

func connOf(r *http.Request) *listen.Conn {
	conn, _ := r.Context().Value(connKey{}).(*listen.Conn)
	return conn
}

func onConnState(conn net.Conn, state http.ConnState) {
	if state == http.StateIdle {
		listen.ConnOf(conn).Idle()
	}
}

// serveHTTP takes every request. A connection that shows no valid token ends with its response,
// since it may not stay for long, and a client must not send a request just as it is closed.
func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	conn := connOf(r)
	conn.Busy()
	if e := s.edge.Load(); conn.IsStranger() && e != nil && !e.Policy().RequiresAuth() {
		conn.Admit(bus.Anonymous)
	}
	if conn.IsStranger() || s.stopping.Load() {
		w.Header().Set("Connection", "close")
	}
	s.mux.ServeHTTP(w, r)
}

// authenticate checks a request's token, and counts its connection for that user. If it returns nil, it has answered.
func (s *Server) authenticate(w http.ResponseWriter, r *http.Request, e *edge.Edge, endpoint call.Endpoint) *policy.Identity {
	conn := connOf(r)
	conn.BeginCheck()
	defer conn.EndCheck()
	identity, err := e.Authenticate(r.Context(), BearerToken(r), endpoint)
	if err != nil {
		challenge(w, r, e.Policy().OAuth(), err)
		return nil
	}
	if !conn.Admit(identity.User) {
		e.Recorder().Reject(&call.Caller{Identity: identity, Endpoint: endpoint}, nil, errNoConnection)
		WriteError(w, http.StatusServiceUnavailable, errNoConnection)
		return nil
	}
	if !s.stopping.Load() {
		delete(w.Header(), "Connection")
	}
	return identity
}
