package servers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/filewatch"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/servers/config"
)

// File is a servers file, and the services of its entries.
type File struct {
	path, absolutePath string
	options            Options
	started            chan struct{}
	// guarded is closed by SandboxByDefault.
	guarded     chan struct{}
	noteGuarded func()

	conn *bus.Conn

	mu     sync.Mutex
	items  []config.Item
	places config.Places
	// A service whose entry is gone stays in removed until its calls have ended.
	services, removed map[string]*service
	group             sync.WaitGroup
}

// Open reads a file. It fails if that is broken as a whole; Serve reports broken entries.
func Open(path string, options Options) (*File, error) {
	f := &File{path: path, options: options, started: make(chan struct{}), services: map[string]*service{}, removed: map[string]*service{}}
	f.guarded = make(chan struct{})
	f.noteGuarded = sync.OnceFunc(func() { close(f.guarded) })
	if sameFile(os.Getenv(hostedFrom), path) {
		return nil, fmt.Errorf("an entry of %s starts Weft on that same file; remove or disable it", path)
	}
	var err error
	f.absolutePath, err = filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	f.items, f.places, err = config.LoadWithPlaces(path)
	f.updateSiteLocked() // A server that the flags name may start before these do.
	return f, err
}

// SandboxByDefault puts the servers whose entries do not say into the sandbox. Those that run already start again.
func (f *File) SandboxByDefault() {
	f.options.Site.MakeDefault()
	f.noteGuarded()
}

// Started is closed when each of the first entries is listed or has failed.
func (f *File) Started() <-chan struct{} { return f.started }

// Serve hosts the entries and follows changes to the file until ctx ends. Then it lets calls finish.
func (f *File) Serve(ctx context.Context, conn *bus.Conn) error {
	f.conn = conn
	defer f.group.Wait()
	f.mu.Lock()
	wasDefault := f.options.Site.IsDefault()
	f.applyLocked(ctx)
	first := slices.Collect(maps.Values(f.services))
	f.mu.Unlock()
	if !wasDefault {
		f.group.Go(func() { f.awaitGuard(ctx) })
	}
	f.group.Go(func() {
		f.options.Site.Watch(ctx, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.reconfineLocked()
		})
	})
	f.group.Go(func() {
		for _, s := range first {
			<-s.tried
		}
		close(f.started)
	})

	// The files may have changed since Open. No stamp is empty, so they are read once more in any case.
	filewatch.New("", f.stamp).Run(ctx, func(string) { f.reload(ctx) })
	return nil
}

// awaitGuard makes each service look at its sandbox again, once that has become the default.
func (f *File) awaitGuard(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-f.guarded:
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, s := range f.services {
			s.want(s.latest.entry)
		}
	}
}

func (f *File) stamp() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return filewatch.Stamp(f.pathsLocked()...)
}

// pathsLocked returns the servers file and the other files that its entries are read from.
func (f *File) pathsLocked() []string {
	paths := []string{f.path}
	for _, item := range f.items {
		paths = append(paths, item.Files...)
	}
	return paths
}

func (f *File) reload(ctx context.Context) {
	items, places, err := config.LoadWithPlaces(f.path)
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err != nil:
		f.conn.Log.Error("the servers file is broken, so its servers stay as they are", "cause", err)
	case !reflect.DeepEqual(items, f.items):
		f.conn.Log.Info("the servers file has changed", "file", f.path)
		f.items, f.places = items, places
		f.applyLocked(ctx)
	case !reflect.DeepEqual(places, f.places):
		f.places = places
		f.updateSiteLocked() // Watch then finds the servers that this exposes.
	}
	f.reportBrokenLocked(err)
}

// reportBrokenLocked lets operators see which services run on although the file, or their entry, is broken.
func (f *File) reportBrokenLocked(fileErr error) {
	entryErrs := map[string]error{}
	for _, item := range f.items {
		if err, isSeen := entryErrs[item.Service]; !isSeen || err != nil { // Of two that clash, one may run as written.
			entryErrs[item.Service] = item.Err
		}
	}
	for name, s := range f.services {
		s.broken.set(cmp.Or(fileErr, entryErrs[name]))
	}
}

// applyLocked adds, changes and removes services to match the items. A broken entry keeps its service as it is.
func (f *File) applyLocked(ctx context.Context) {
	f.updateSiteLocked()
	wanted := map[string]bool{}
	for _, item := range f.items {
		s := f.services[item.Service]
		switch {
		case item.Err != nil:
			f.conn.Log.Error("an entry is broken", "cause", item.Err)
		case isWeft(item.Entry, f.options.OwnURL):
			f.conn.Log.Info("skipped an entry that is Weft itself", "entry", item.Key)
			continue
		case s == nil:
			f.addLocked(ctx, item.Entry)
		case !reflect.DeepEqual(s.latest.entry, item.Entry):
			s.want(item.Entry)
		}
		wanted[item.Service] = true
	}
	maps.DeleteFunc(f.removed, func(_ string, s *service) bool { return s.hasEnded() })
	for name, s := range f.services {
		if !wanted[name] {
			s.remove(host.ErrRemoved)
			f.removed[name] = s
			delete(f.services, name)
		}
	}
	f.reconfineLocked()
	if len(f.items) == 0 {
		f.conn.Log.Warn("the servers file has no server that is enabled", "file", f.path)
	}
}

func (f *File) addLocked(ctx context.Context, entry *config.Entry) {
	s, removed := newService(ctx, f, entry.Service), f.removed[entry.Service]
	s.want(entry)
	f.services[entry.Service] = s
	f.group.Go(func() { s.run(removed) })
}
