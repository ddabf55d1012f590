// Package web is the edge's HTTP port. It checks each request's Host, Origin and token, answers the
// health probes, and gives the transports on it what they share.
package web

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weft-mcp/weft/internal/edge"
	"github.com/weft-mcp/weft/internal/edge/budget"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/transport/duplex"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/protocol"
)

// Options configure a Server.
type Options struct {
	// AllowedHosts are the DNS names that clients may use, beside localhost and IP
	// addresses. "*.example.com" covers subdomains, and "*" covers all.
	AllowedHosts []string
	// AllowedOrigins are the web pages that may call the edge, with CORS. "*" covers all.
	AllowedOrigins []string
	// Drain is how long running calls may take when the server stops.
	Drain time.Duration
	Log   *slog.Logger
}

// Server serves one edge over HTTP.
type Server struct {
	options  Options
	guard    *guard
	mux      *http.ServeMux
	edge     atomic.Pointer[edge.Edge]
	hub      atomic.Pointer[duplex.Hub]
	stopping atomic.Bool

	// calls is the context of legacy calls, which go on when their client disconnects.
	calls  context.Context
	detach context.CancelCauseFunc
}

// New returns a server that answers only probes, until SetEdge.
func New(options Options) (*Server, error) {
	guard, err := newGuard(options.AllowedHosts, options.AllowedOrigins)
	if err != nil {
		return nil, err
	}
	s := &Server{options: options, guard: guard, mux: http.NewServeMux()}
	s.calls, s.detach = context.WithCancelCause(context.Background())
	s.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	s.mux.HandleFunc("GET /readyz", s.serveReady)
	s.routeOAuth()
	s.mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		WriteError(w, http.StatusNotFound, protocol.Errorf(protocol.CodeNoEndpoint, "no such endpoint; use /mcp, /services/<name>/mcp or /views/<name>/mcp"))
	})
	return s, nil
}

// SetEdge makes the server ready.
func (s *Server) SetEdge(e *edge.Edge, hub *duplex.Hub) {
	s.hub.Store(hub)
	s.edge.Store(e)
}

var errStarting = protocol.Failuref(protocol.Unavailable, "the edge is waiting for its bus; try again shortly")

func (s *Server) serveReady(w http.ResponseWriter, _ *http.Request) {
	var err error = errStarting
	if e := s.edge.Load(); e != nil {
		err = e.Ready()
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	if s.edge.Load().StoreProblem() != nil { // Anyone may ask, so the details are for "weft status".
		_, _ = fmt.Fprintln(w, `degraded: the store has a problem, which "weft status" names; calls that need no store are served`)
		return
	}
	_, _ = fmt.Fprintln(w, "ready")
}

// admitted checks the Host and the Origin, and that the edge has started.
func (s *Server) admitted(serve func(http.ResponseWriter, *http.Request, *edge.Edge)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		e := s.edge.Load()
		if !s.guard.admit(w, r, e) {
			return
		}
		if e != nil {
			serve(w, r, e)
		} else {
			WriteError(w, http.StatusServiceUnavailable, errStarting)
		}
	}
}

// guarded also checks the token, before serve sees a request.
func (s *Server) guarded(serve func(*Request)) http.HandlerFunc {
	return s.admitted(func(w http.ResponseWriter, r *http.Request, e *edge.Edge) {
		endpoint := endpointOf(r)
		identity := s.authenticate(w, r, e, endpoint)
		if identity == nil {
			return
		}
		request := &Request{server: s, Edge: e, W: w, Request: r, Caller: call.Caller{Identity: identity, Endpoint: endpoint, Header: r.Header}}
		cost := costOf(r)
		request.window = windowOf(r)
		if !e.Budget().Enter(identity.User, cost+request.window) {
			request.Refuse(nil, budget.ErrBusy)
			return
		}
		defer func() { e.Budget().Leave(identity.User, cost+request.window) }()
		serve(request)
	})
}

// endpointOf returns the zero Endpoint for /mcp, and for every route that is about the whole fabric.
func endpointOf(r *http.Request) call.Endpoint {
	endpoint := call.Endpoint{View: r.PathValue("view")}
	if strings.HasPrefix(r.Pattern, "/services/") { // The admin API has routes that name a service too.
		endpoint.Service = r.PathValue("service")
	}
	if r.URL.RawQuery != "" {
		endpoint.Compress = policy.Compression(r.URL.Query().Get("compress"))
	}
	return endpoint
}

// unreadyGrace is how long a stopping server still takes requests, with /readyz
// failing and each connection told to close, so that none is cut off as it is reused.
const unreadyGrace = 500 * time.Millisecond

// Serve serves until ctx ends, and then lets running calls finish. The listener must come from listen.Guard.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	connections, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()
	defer s.detach(call.ErrDetached)
	server := &http.Server{
		Handler:        http.HandlerFunc(s.serveHTTP),
		ConnContext:    withConn,
		ConnState:      onConnState,
		BaseContext:    func(net.Listener) context.Context { return connections },
		ReadTimeout:    ReadTimeout, // It ends with the body, so it does not cut a stream short.
		IdleTimeout:    idleTimeout,
		HTTP2:          newHTTP2Config(),
		MaxHeaderBytes: 128 << 10,
		ErrorLog:       slog.NewLogLogger(s.options.Log.Handler(), slog.LevelDebug),
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}

	s.stopping.Store(true)
	if e := s.edge.Load(); e != nil {
		e.Drain()
		time.Sleep(min(unreadyGrace, s.options.Drain))
	}
	if shutdown(connections, server, s.options.Drain) != nil {
		s.options.Log.Warn("letting go of calls that outlasted the drain", "drain", s.options.Drain)
		s.detach(call.ErrDetached)
		cutOff()
		if shutdown(connections, server, time.Second) != nil {
			_ = server.Close()
		}
	}
	<-served
	return nil
}

func shutdown(ctx context.Context, server *http.Server, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	return server.Shutdown(ctx)
}
