// Package testbed sets up real fabrics for tests: a nats-server, edges and workers
// as processes, and clients. Everything listens on loopback, on ports that the system picks.
package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/proc"
	"github.com/weft-mcp/weft/protocol"
)

// Patience is how long a test waits for something that must happen.
const Patience = 30 * time.Second

// Packages for Program.
const (
	EdgeProgram    = "github.com/weft-mcp/weft/cmd/edge"
	WorkerProgram  = "github.com/weft-mcp/weft/cmd/worker"
	FixtureProgram = "github.com/weft-mcp/weft/test/fixture/serve"
)

var (
	binDir string
	builds sync.Map // of package path to func() (string, error)
)

// Main is the TestMain of a package that uses Program.
func Main(m *testing.M) {
	var err error
	binDir, err = os.MkdirTemp("", "weft-test-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(binDir) }()
	// Sandboxed servers get their homes there.
	if err := os.Setenv("XDG_STATE_HOME", filepath.Join(binDir, "state")); err != nil {
		panic(err)
	}
	m.Run()
}

// Program builds a package once, with the race detector if the test has it, and returns the binary.
func Program(t testing.TB, pkg string) string {
	t.Helper()
	stored, _ := builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) {
		binary := filepath.Join(binDir, path.Base(pkg))
		args := []string{"build", "-ldflags=-w", "-o", binary}
		if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			args = append(args, "-race")
		}
		if output, err := exec.CommandContext(context.Background(), "go", append(args, pkg)...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w: %s", err, output)
		}
		return binary, nil
	}))
	build, _ := stored.(func() (string, error))
	binary, err := build()
	require.NoError(t, err)
	return binary
}

// Process is a program that ends with its test.
type Process struct {
	*proc.Process
	t testing.TB
}

// Command returns the command for a program of this module.
func Command(t testing.TB, pkg string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(context.Background(), Program(t, pkg), args...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", "WEFT_ADMIN_TOKEN="+AdminToken)
	cmd.Env = append(cmd.Env, proc.ConfigEnv(home())...)
	// Programs with one state directory hide each other's files, and restart servers to do so.
	cmd.Env = append(cmd.Env, "XDG_STATE_HOME="+filepath.Join(binDir, "state", protocol.Digest([]byte(t.Name()))[:8]))
	return cmd
}

// Run starts a program of this module.
func Run(t testing.TB, pkg string, args ...string) *Process {
	t.Helper()
	return Start(t, Command(t, pkg, args...))
}

// Start runs a command until the test ends, and shows its output if the test fails.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p, err := proc.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() {
		p.Kill()
		defer func() {
			if t.Failed() {
				t.Logf("output of %v:\n%.20000s", cmd.Args, p.Output())
			}
		}()
		require.NotContains(t, p.Output(), "DATA RACE")
	})
	return &Process{p, t}
}

// Await waits until the output matches a pattern, and returns its last group.
func (p *Process) Await(pattern string) string {
	p.t.Helper()
	match, err := p.Process.Await(Context(p.t), pattern)
	require.NoError(p.t, err)
	return match
}

// Context returns a context that ends after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Receive returns the next value from a channel, or fails the test.
func Receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(Patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

// Eventually waits for a condition, which runs on the test's goroutine.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	Within(t, Patience, what, condition)
}

// Within is Eventually for what may take longer than Patience.
func Within(t testing.TB, patience time.Duration, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

// Address returns a free loopback address that a program can listen on later, or again.
func Address(t testing.TB) string {
	t.Helper()
	address, err := proc.Address()
	require.NoError(t, err)
	return address
}
