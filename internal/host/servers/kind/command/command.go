// Package command is the kind of entry that has a "command": an MCP server that runs as a child process.
package command

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/backend/pool"
	"github.com/weft-mcp/weft/internal/host/servers/config"
	"github.com/weft-mcp/weft/internal/host/servers/kind"
	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/internal/host/upstream/stdio"
	"github.com/weft-mcp/weft/internal/memory"
)

const (
	// usualProcessSize is about what a Node or Python server takes.
	usualProcessSize               = 96 << 20
	fewestProcesses, mostProcesses = 8, 1024
)

func defaultMaxProcesses() int {
	return min(max(memory.Limit()/usualProcessSize, fewestProcesses), mostProcesses)
}

// Kind hosts such entries.
var Kind = kind.Kind{
	Matches: func(e *config.Entry) bool { return e.Command != "" },
	New:     newBackend,
	Executable: func(e *config.Entry) (string, error) {
		path, _, err := findCommand(e)
		return path, err
	},
}

func newBackend(setup kind.Setup) host.Backend {
	if setup.Site != nil {
		return newSandboxed(setup)
	}
	return newPool(setup, func(user string) (stdio.Command, error) {
		e := setup.Entry.For(user)
		if e.Dir != setup.Entry.Dir { // It is the user's own.
			if err := os.MkdirAll(e.Dir, 0o700); err != nil {
				return stdio.Command{}, err
			}
		}
		return commandOf(setup, e)
	})
}

func newPool(setup kind.Setup, commandFor func(user string) (stdio.Command, error)) *pool.Pool {
	var crashes stdio.Crashes
	dial := func(user string, options peer.Options) (pool.Upstream, error) {
		command, err := commandFor(user)
		if err != nil {
			return nil, err
		}
		command.Crashes = &crashes
		return stdio.Start(command, options)
	}
	return setup.NewPool(pool.Options{Dial: dial, Isolation: bus.PerUser, OwnFiles: setup.Site != nil, MaxConns: defaultMaxProcesses()})
}

// commandOf takes the entry with its user filled in.
func commandOf(setup kind.Setup, e *config.Entry) (stdio.Command, error) {
	if _, err := os.Stat(cmp.Or(e.Dir, ".")); err != nil {
		return stdio.Command{}, fmt.Errorf(`its "cwd" cannot be used: %w`, err)
	}
	path, args, err := findCommand(e)
	return stdio.Command{Path: path, Args: args, Env: append(e.Environment(), setup.Env...), Dir: e.Dir, Secrets: setup.Secrets, Log: setup.Log}, err
}

// findCommand looks where the server itself would: in its own directory and on its own PATH.
func findCommand(e *config.Entry) (path string, args []string, err error) {
	path, err = lookUp(e, e.Command)
	if err == nil {
		return path, e.Args, nil
	}
	// Cursor takes a whole command line here.
	if words := strings.Fields(e.Command); len(words) > 1 && !strings.ContainsAny(e.Command, `"'`) {
		if path, err := lookUp(e, words[0]); err == nil {
			return path, append(words[1:], e.Args...), nil
		}
	}
	return "", nil, err
}

func lookUp(e *config.Entry, command string) (string, error) {
	if filepath.Base(command) != command {
		if !filepath.IsAbs(command) && e.Dir != "" {
			command = filepath.Join(e.Dir, command)
		}
		return exec.LookPath(command)
	}
	for _, dir := range filepath.SplitList(e.Env["PATH"]) {
		if path, err := exec.LookPath(filepath.Join(dir, command)); err == nil && filepath.IsAbs(path) {
			return path, nil
		}
	}
	return exec.LookPath(command)
}
