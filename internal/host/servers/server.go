// Package servers hosts existing servers: one, or all that a file names.
//
// A File has a service for each entry. A service runs one instance at a time through the entry's edits, and an
// instance is a server on the bus. A server is the backend that the entry's kind makes, inside the common wrappers.
package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/sandbox"
	"github.com/weft-mcp/weft/internal/host/servers/config"
	"github.com/weft-mcp/weft/internal/host/servers/kind"
	"github.com/weft-mcp/weft/internal/redact"
)

// Options say how servers are hosted.
type Options struct {
	// Drain is how long running calls may take once the context has ended.
	Drain time.Duration
	// OwnURL is the edge in this process, if any. Entries of a file that point at it are skipped.
	OwnURL string
	// Site confines the servers that run in the sandbox. It is required.
	Site *sandbox.Site
}

// One returns what hosts a server, whose entry has passed Check, until ctx ends. It fails if the sandbox refuses the entry.
func One(entry *config.Entry, options Options) (serve func(ctx context.Context, conn *bus.Conn) error, err error) {
	spec := entry.SandboxSpec()
	options.Site.Update("", nil, []*sandbox.Spec{spec})
	if isSandboxed(entry, options.Site) {
		if err := options.Site.Check(spec); err != nil {
			return nil, fmt.Errorf("server %q: %w", entry.Service, err)
		}
	}
	return func(ctx context.Context, conn *bus.Conn) error {
		for {
			if isExposed, err := newHosted(entry, options.Site, conn.Log).serveUntilExposed(ctx, conn, options); !isExposed || ctx.Err() != nil {
				return err
			}
		}
	}, nil
}

func newSetup(entry *config.Entry, log *slog.Logger, env ...string) kind.Setup {
	secrets := entry.Secrets()
	// The journal files a line under its service, so that name must stay even if it is also a configured value.
	return kind.Setup{Entry: entry, Log: secrets.Logger(log.With("service", entry.Service)), Secrets: secrets, Env: env}
}

// server is one version of an entry, with its backend. It can be served once.
type server struct {
	kind.Setup
	kind kind.Kind
	bare host.Backend
	// onDescribe, if set, sees each manifest for everyone, or nil after a failure. It can reject one.
	onDescribe func(*bus.Manifest) error
	// isDescribed says that the last Describe for everyone has succeeded.
	isDescribed atomic.Bool
}

func newServer(k kind.Kind, setup kind.Setup) *server {
	return &server{Setup: setup, kind: k, bare: k.New(setup)}
}

// report asks the bare backend, which no wrapper redacts.
func (s *server) report() (report host.Report) {
	if reporter, ok := s.bare.(host.Reporter); ok {
		report = reporter.Report()
		report.Degraded = redact.Cut(s.Secrets.Text(report.Degraded), redact.MaxMessage)
	}
	return report
}

// observed shows its server each manifest for everyone.
type observed struct {
	host.Backend
	server *server
}

func (o observed) Describe(ctx context.Context, caller *bus.Caller) (*bus.Manifest, error) {
	manifest, err := o.Backend.Describe(ctx, caller)
	if caller != nil {
		return manifest, err
	}
	if o.server.onDescribe != nil {
		err = cmp.Or(o.server.onDescribe(manifest), err)
	}
	o.server.isDescribed.Store(err == nil)
	if errors.Is(err, host.ErrRemoved) {
		<-ctx.Done() // The instance is stopping, which is no failure to report or to try again.
	}
	if err != nil {
		return nil, err
	}
	return manifest, nil
}
