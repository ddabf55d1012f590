package servers

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/sandbox"
	"github.com/weft-mcp/weft/internal/host/servers/config"
)

const startsAgain = "the server starts again, for its sandbox to take effect"

func isSandboxed(entry *config.Entry, site *sandbox.Site) bool {
	mode := entry.Sandbox.Mode
	return entry.Command != "" && (mode == config.SandboxOn || mode == config.SandboxAuto && site.IsDefault())
}

// newHosted returns the entry's server, in the sandbox if it belongs there.
func newHosted(entry *config.Entry, site *sandbox.Site, log *slog.Logger, env ...string) *server {
	setup := newSetup(entry, log, env...)
	if isSandboxed(entry, site) {
		setup.Site, setup.Sandbox = site, entry.SandboxSpec()
		setup.Sandbox.Log = entry.Credentials().Logger(log.With("service", entry.Service))
	}
	return newServer(kindOf(entry), setup)
}

// explain replaces the error of a server that the sandbox refuses, in which each value of a
// variable has been blanked, by one that lacks only credentials.
func (s *server) explain(err error) error {
	if err == nil || s.Site == nil {
		return err
	}
	return cmp.Or(s.Entry.Credentials().Error(s.Site.Check(s.Sandbox)), err)
}

// explained applies explain to a backend's manifests.
type explained struct {
	host.Backend
	server *server
}

func (e explained) Describe(ctx context.Context, caller *bus.Caller) (*bus.Manifest, error) {
	manifest, err := e.Backend.Describe(ctx, caller)
	return manifest, e.server.explain(err)
}

// warning names the protections that the server's sandbox lacks.
func (s *server) warning() string {
	if s.Site == nil {
		return ""
	}
	return s.Site.Warning()
}

// updateSiteLocked tells the sandbox of the file's entries. Those outside it count too, since their users' folders must be hidden.
func (f *File) updateSiteLocked() {
	specs := slices.Clone(f.places.Specs)
	for _, item := range f.items {
		if item.Err == nil && item.Entry.Command != "" {
			specs = append(specs, item.Entry.SandboxSpec())
		}
	}
	f.options.Site.Update(f.absolutePath, append(f.pathsLocked(), f.places.Files...), specs)
}

// reconfineLocked has each service start again whose processes can read a place that is hidden by now.
func (f *File) reconfineLocked() {
	for name, s := range f.services {
		if f.options.Site.Exposes(name) {
			s.want(s.latest.entry)
		}
	}
}

// serveUntilExposed hosts a server that no file names. It ends early if its processes can read a place that is hidden by now.
func (s *server) serveUntilExposed(ctx context.Context, conn *bus.Conn, options Options) (isExposed bool, err error) {
	serving, stop := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() {
		options.Site.Watch(serving, func() {
			if options.Site.Exposes(s.Entry.Service) {
				s.Log.Info(startsAgain)
				isExposed = true
				stop()
			}
		})
	})
	err = host.Serve(serving, conn, s.backend(), host.Options{
		Service: s.Entry.Service, Drain: options.Drain, Shutdown: ctx, Warning: s.warning(), Report: s.report,
	})
	stop()
	group.Wait()
	return isExposed, err
}

// reconfine starts a server again if it runs with no sandbox although that has become the default, or with one from before some
// place was hidden. Unlike an edit this has no trial, because the old process must not stay even if the new one fails.
func (s *service) reconfine(old *instance) *instance {
	site := s.file.options.Site
	if !isSandboxed(old.Entry, site) || old.Site != nil && !site.Exposes(old.Entry.Service) {
		return old
	}
	s.log.Info(startsAgain)
	site.Retire(old.Entry.Service)
	return s.handOver(old, s.newServer(old.Entry))
}
