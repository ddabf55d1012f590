package servers

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/host"
	"github.com/weft-mcp/weft/host/servers/config"
)

const (
	// Polling sees an edit, a rename and a swapped symbolic link alike, on every file system.
	pollInterval = 200 * time.Millisecond
	// handOver is how long a changed entry waits for its old processes to end, since some servers cannot run twice.
	handOver = 2 * time.Second
)

// File is a servers file, and the instances of its entries.
type File struct {
	path    string
	options Options
	items   []config.Item
	// stamp tells the files that items came from.
	stamp   string
	started chan struct{}

	conn      *bus.Conn
	instances map[string]*instance // by service
	group     sync.WaitGroup
}

// instance is one entry as it runs.
type instance struct {
	entry *config.Entry
	stop  context.CancelCauseFunc
	// tried is closed when the server is listed or has failed, and ended when it has stopped.
	tried, ended chan struct{}
}

// Open reads a file. It fails if that is broken as a whole; Serve reports broken entries.
func Open(path string, options Options) (*File, error) {
	f := &File{path: path, options: options, started: make(chan struct{}), instances: map[string]*instance{}}
	if sameFile(os.Getenv(hostedFrom), path) {
		return nil, fmt.Errorf("an entry of %s starts Weft on that same file; remove or disable it", path)
	}
	var err error
	f.items, err = config.Load(path)
	return f, err
}

// Started is closed when each of the first entries is listed or has failed.
func (f *File) Started() <-chan struct{} { return f.started }

// Serve hosts the entries and follows changes to the file until ctx ends. Then it lets calls finish.
func (f *File) Serve(ctx context.Context, conn *bus.Conn) error {
	f.conn = conn
	defer f.group.Wait()
	f.apply(ctx)
	var first []*instance
	for _, in := range f.instances {
		first = append(first, in)
	}
	f.group.Go(func() {
		for _, in := range first {
			<-in.tried
		}
		close(f.started)
	})

	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for previous := ""; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		// A file that has changed since the last look may be half written.
		stamp := f.currentStamp()
		if stamp == previous && stamp != f.stamp {
			f.stamp = stamp
			f.reload(ctx)
		}
		previous = stamp
	}
}

func (f *File) currentStamp() string {
	var stamp strings.Builder
	paths := []string{f.path}
	for _, item := range f.items {
		if item.EnvFile != "" {
			paths = append(paths, item.EnvFile)
		}
	}
	for _, path := range paths {
		target, _ := filepath.EvalSymlinks(path)
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(&stamp, target, info.Size(), info.ModTime().UnixNano(), info.Mode())
		} else {
			fmt.Fprintln(&stamp, err)
		}
	}
	return stamp.String()
}

func (f *File) reload(ctx context.Context) {
	items, err := config.Load(f.path)
	if err != nil {
		f.conn.Log.Error("the servers file is broken, so its servers stay as they are", "cause", err)
	} else if !reflect.DeepEqual(items, f.items) {
		f.conn.Log.Info("the servers file has changed", "file", f.path)
		f.items = items
		f.apply(ctx)
	}
}

// apply starts, replaces and removes instances to match the items. A broken entry keeps the one that it has.
func (f *File) apply(ctx context.Context) {
	wanted := map[string]bool{}
	for _, item := range f.items {
		old := f.instances[item.Service]
		switch {
		case item.Err != nil:
			f.conn.Log.Error("an entry is broken", "cause", item.Err)
		case isWeft(item.Entry, f.options.OwnURL):
			f.conn.Log.Info("skipped an entry that is Weft itself", "entry", item.Key)
			continue
		case old != nil && hasCommand(old.entry) && !hasCommand(item.Entry):
			f.conn.Log.Error("an entry's new command cannot be found, so its server stays as it is", "entry", item.Key)
		case old == nil || !reflect.DeepEqual(old.entry, item.Entry):
			f.instances[item.Service] = f.start(ctx, item, old)
		}
		wanted[item.Service] = true
	}
	for service, in := range f.instances {
		if !wanted[service] {
			in.stop(host.ErrRemoved)
			delete(f.instances, service)
		}
	}
	if len(f.items) == 0 {
		f.conn.Log.Warn("the servers file has no server that is enabled", "file", f.path)
	}
}

// hasCommand is true for a remote server, which needs none.
func hasCommand(e *config.Entry) bool {
	if e.Command == "" {
		return true
	}
	_, _, err := findCommand(e)
	return err == nil
}

func (f *File) start(shutdown context.Context, item config.Item, old *instance) *instance {
	ctx, stop := context.WithCancelCause(shutdown)
	in := &instance{entry: item.Entry, stop: stop, tried: make(chan struct{}), ended: make(chan struct{})}
	tried := sync.OnceFunc(func() { close(in.tried) })
	s := newServer(item.Entry, f.conn.Log)
	if path, err := filepath.Abs(f.path); err == nil {
		s.extraEnv = []string{hostedFrom + "=" + path}
	}
	s.onDescribe = func(manifest *bus.Manifest) error {
		defer tried()
		if manifest != nil && describesWeft(manifest) {
			f.conn.Log.Info("skipped an entry that is Weft itself", "entry", item.Key)
			stop(host.ErrRemoved)
			return host.ErrRemoved
		}
		return nil
	}
	f.group.Go(func() {
		defer close(in.ended)
		defer tried()
		if old != nil {
			old.stop(nil)
			select {
			case <-old.ended:
			case <-time.After(handOver):
			}
		}
		options := host.Options{Service: item.Service, Drain: f.options.Drain, Shutdown: shutdown}
		if err := host.Serve(ctx, f.conn, s.backend(), options); err != nil {
			s.log.Error("cannot host the server", "cause", err)
		}
	})
	return in
}
