package web

import (
	"net/http"

	"github.com/weft-mcp/weft/edge"
)

// Route adds a handler that does its own checks. It must precede Serve.
func (s *Server) Route(pattern string, handler http.Handler) { s.mux.Handle(pattern, handler) }

// ForOperators guards a handler that shows the whole fabric. It needs an admin,
// unless the rules hide nothing from anyone.
func (s *Server) ForOperators(handler http.Handler) http.Handler {
	return s.admitted(func(w http.ResponseWriter, r *http.Request, e *edge.Edge) {
		switch identity, err := e.Authenticate(r.Context(), bearerToken(r)); {
		case err != nil:
			challenge(w, r, e.Policy().OAuth(), err)
		case identity.Admin || !e.Policy().RequiresAuth() && identity.Rights().AllowsAll():
			handler.ServeHTTP(w, r)
		default:
			http.Error(w, `this needs a role with "admin: true", or the token of --metrics-token`, http.StatusForbidden)
		}
	})
}
