package web

import (
	"net/http"

	"github.com/weft-mcp/weft/edge"
	"github.com/weft-mcp/weft/policy"
)

// HandleOpen adds a route that needs no token. It serves once the edge has started, to allowed Hosts and Origins.
func (s *Server) HandleOpen(pattern string, handler http.Handler) {
	s.mux.Handle(pattern, s.admitted(func(w http.ResponseWriter, r *http.Request, _ *edge.Edge) { handler.ServeHTTP(w, r) }))
}

// HandleAuthenticated is HandleOpen for a route that checks tokens as the MCP endpoints do.
func (s *Server) HandleAuthenticated(pattern string, serve func(http.ResponseWriter, *http.Request, *policy.Identity)) {
	s.mux.Handle(pattern, s.guarded(func(r *request) { serve(r.w, r.Request, r.caller.Identity) }))
}
