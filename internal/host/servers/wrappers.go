package servers

import (
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/servers/config"
	"github.com/weft-mcp/weft/internal/host/wrap/limits"
	"github.com/weft-mcp/weft/internal/host/wrap/revisions"
	"github.com/weft-mcp/weft/internal/host/wrap/tasking"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/internal/redact"
)

// backend puts the wrappers around the bare backend, from the inside out.
func (s *server) backend() host.Backend {
	e := s.Entry
	backend := s.bare
	if !e.ClientRoots {
		backend = limits.Roots{Backend: backend, Answer: e.RootsAnswer()}
	}
	backend = limits.Timeout{Backend: backend, Limit: e.CallTimeout(), OfSilence: e.Timeout == 0}
	if e.NarrowsTools() {
		backend = limits.Tools{Backend: &namesChecked{Backend: backend, server: s}, Offers: e.ToolFilter()}
	}
	backend = observed{backend, s}
	backend = tasking.Wrap(backend, e.Tasks, s.Log)
	if s.Secrets != nil {
		backend = explained{limits.Secrets{Backend: backend, All: s.Secrets}, s}
	}
	// All so far see each call in the server's era.
	backend = revisions.Wrap(backend)
	// Credentials go last, so that what translation hands back to the server stays whole.
	tokens := func() *redact.Secrets { return nil }
	if holder, ok := s.bare.(tokenHolder); ok {
		tokens = holder.Tokens
	}
	return limits.Credentials{Backend: backend, Of: credentialsByUser(e), Tokens: tokens}
}

// tokenHolder is a bare backend that gets credentials which are not in its entry.
type tokenHolder interface{ Tokens() *redact.Secrets }

func credentialsByUser(e *config.Entry) func(user string) *redact.Secrets {
	if !e.IsPerCaller() {
		common := e.Credentials()
		return func(string) *redact.Secrets { return common }
	}
	const mostUsers = 1024
	cache := recent.NewLocked[string, *redact.Secrets](mostUsers)
	return func(user string) *redact.Secrets {
		credentials, ok := cache.Get(user)
		if !ok {
			credentials = e.CredentialsFor(user)
			cache.Add(user, credentials)
		}
		return credentials
	}
}
