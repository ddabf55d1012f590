package command

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/backend/pool"
	"github.com/weft-mcp/weft/internal/host/sandbox"
	"github.com/weft-mcp/weft/internal/host/sandbox/download"
	"github.com/weft-mcp/weft/internal/host/servers/config"
	"github.com/weft-mcp/weft/internal/host/servers/kind"
	"github.com/weft-mcp/weft/internal/host/upstream/stdio"
	"github.com/weft-mcp/weft/internal/throttle"
)

// downloadTimeout is for an entry with no "start_timeout".
const downloadTimeout = 2 * time.Minute

// sandboxed is a pool whose processes run in the sandbox. A start may wait for a download, which must end with the pool.
type sandboxed struct {
	*pool.Pool
	stop context.CancelFunc

	setup     kind.Setup
	download  *download.Download
	denials   *slog.Logger
	logWrites sync.Once
}

func newSandboxed(setup kind.Setup) *sandboxed {
	s := &sandboxed{setup: setup, denials: throttle.Logger(setup.Sandbox.Log, time.Minute, "path")}
	s.download = download.New(setup.Site, setup.Sandbox, append(setup.Entry.Environment(), setup.Env...), throttle.Logger(setup.Log, time.Minute, "path"))
	ctx, stop := context.WithCancel(context.Background())
	s.Pool, s.stop = s.newPool(ctx), stop
	return s
}

func (s *sandboxed) newPool(ctx context.Context) *pool.Pool {
	return newPool(s.setup, func(user string) (stdio.Command, error) { return s.commandFor(ctx, user) })
}

// Run implements host.Backend.
func (s *sandboxed) Run(ctx context.Context, events host.Events) error {
	defer context.AfterFunc(ctx, s.stop)()
	return s.Pool.Run(ctx, events)
}

// Describe implements host.Backend. The pool would take the refusal of a ${user.id} entry for one user's problem, and report none.
func (s *sandboxed) Describe(ctx context.Context, caller *bus.Caller) (*bus.Manifest, error) {
	if caller == nil {
		if err := s.setup.Site.Check(s.setup.Sandbox); err != nil {
			return nil, err
		}
	}
	return s.Pool.Describe(ctx, caller)
}

// Try implements kind.Trier.
func (s *sandboxed) Try(ctx context.Context, user string) error { return s.newPool(ctx).Try(ctx, user) }

func (s *sandboxed) commandFor(ctx context.Context, user string) (stdio.Command, error) {
	site, e, folder := s.setup.Site, s.setup.Entry.For(user), config.UserFolder(user)
	if err := site.MakeFolders(s.setup.Sandbox, folder); err != nil {
		return stdio.Command{}, err
	}
	command, err := commandOf(s.setup, e)
	if err != nil {
		return command, err
	}
	// A command that is a whole line brings arguments of its own.
	spec := *s.setup.Sandbox
	spec.Command = command.Path
	spec.Args = slices.Concat(command.Args[:len(command.Args)-len(e.Args)], s.setup.Entry.Args)
	start := download.Start{
		Args: sandbox.ExpandHome(command.Args), UserDir: []string{"users", e.Service, folder},
		Process: sandbox.Process{Spec: &spec, Folder: folder, Log: s.denials.With("user", user)},
	}
	for _, name := range slices.Sorted(maps.Keys(e.Env)) {
		start.Process.Env = append(start.Process.Env, name+"="+e.Env[name])
	}
	start.Path, err = filepath.Abs(command.Path)
	if err == nil {
		start.Dir, err = filepath.Abs(e.Dir)
	}
	if err == nil {
		start.Process.Home, err = site.MakeDir(append(slices.Clip(start.UserDir), "home")...)
	}
	if err == nil {
		err = s.prepare(ctx, &start)
	}
	if err == nil {
		s.logWrites.Do(func() {
			if paths := site.Writes(start.Process.Spec, folder); paths != nil {
				spec.Log.Info("the sandbox lets the server write", "paths", paths)
			}
		})
	}
	command.Path, command.Args, command.Sandbox = start.Path, start.Args, site.NewBox(start.Process)
	return command, err
}

func (s *sandboxed) prepare(ctx context.Context, start *download.Start) error {
	timeout := cmp.Or(s.setup.Entry.StartTimeout, downloadTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf(`the download took longer than %v ("start_timeout")`, timeout))
	defer cancel()
	return s.download.Prepare(ctx, start, sandbox.ExpandHome(start.Process.Spec.Args))
}
