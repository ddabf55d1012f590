// Package stdio runs an MCP server as a child process, and talks to it over its standard input and output.
package stdio

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/internal/redact"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// stopStep is how long a server gets after its input closes, and again after it is asked to end.
	stopStep   = time.Second
	bufferSize = 64 << 10
	maxQueued  = 256
)

// Command says how to start a server.
type Command struct {
	Path string
	Args []string
	Env  []string
	Dir  string
	// Secrets are blanked in the server's output before long lines are cut, after which they might not match.
	Secrets *redact.Secrets
	Log     *slog.Logger
	// Crashes is shared by the processes of one server.
	Crashes *Crashes
	// Sandbox, unless nil, is closed when the process has ended or has failed to start.
	Sandbox Sandbox
}

// Sandbox confines one process.
type Sandbox interface {
	// Confine changes the command before it starts.
	Confine(*exec.Cmd) error
	// Observe sees each line of its output, which may complain of a denial.
	Observe(line []byte)
	Close()
}

type unconfined struct{}

func (unconfined) Confine(*exec.Cmd) error { return nil }
func (unconfined) Observe([]byte)          {}
func (unconfined) Close()                  {}

// Process is one running server. It implements pool.Upstream and peer.Sender.
type Process struct {
	peer    *peer.Peer
	cmd     *exec.Cmd
	tree    *tree
	queue   chan outgoing
	stderr  *diagnostics
	sandbox Sandbox

	stop     context.CancelFunc
	isClosed atomic.Bool
	exited   chan struct{}
	ended    chan struct{} // closed when nothing of it is left
}

type outgoing struct {
	ctx     context.Context
	message *protocol.Message
}

// Start runs the command.
func Start(command Command, options peer.Options) (*Process, error) {
	if command.Sandbox == nil {
		command.Sandbox = unconfined{}
	}
	p := &Process{
		cmd: exec.CommandContext(context.Background(), command.Path, command.Args...), stderr: newDiagnostics(command),
		queue: make(chan outgoing, maxQueued), exited: make(chan struct{}), ended: make(chan struct{}), sandbox: command.Sandbox,
	}
	options.Unattributed = true
	p.peer = peer.New(p, options)
	p.cmd.Env, p.cmd.Dir = command.Env, command.Dir

	// The pipes are ours, not cmd's, since Wait would close them before their last lines are read.
	var ours, theirs [3]*os.File
	var errs [3]error
	theirs[0], ours[0], errs[0] = os.Pipe()
	ours[1], theirs[1], errs[1] = os.Pipe()
	ours[2], theirs[2], errs[2] = os.Pipe()
	defer closeAll(theirs)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = theirs[0], theirs[1], theirs[2]
	err := errors.Join(errs[:]...)
	if err == nil {
		err = p.sandbox.Confine(p.cmd)
	}
	if err == nil {
		p.tree, err = startTree(p.cmd)
	}
	if err != nil {
		closeAll(ours)
		p.sandbox.Close()
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p.stop = stop
	go p.run(ctx, ours)
	return p, nil
}

func closeAll(files [3]*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// run owns the process and its pipes. The end of any of them is the end of all.
func (p *Process) run(ctx context.Context, pipes [3]*os.File) {
	defer close(p.ended)
	defer p.sandbox.Close()
	var group, readers sync.WaitGroup
	defer group.Wait()
	untilDone := func(work func()) func() {
		return func() {
			defer p.stop()
			work()
		}
	}
	group.Go(untilDone(func() {
		_ = p.cmd.Wait() // Close reports it.
		close(p.exited)
	}))
	group.Go(untilDone(func() { p.write(ctx, pipes[0]) }))
	readers.Go(untilDone(func() { p.read(ctx, pipes[1]) }))
	readers.Go(func() { p.stderr.read(pipes[2]) })

	<-ctx.Done()
	hasEndedItself := !p.isClosed.Load()
	p.tree.findDescendants()
	_ = pipes[0].Close()
	if !p.exitsWithin(stopStep) {
		p.tree.terminate()
		p.exitsWithin(stopStep)
	}
	p.tree.kill()
	<-p.exited
	// A process that has left the tree may still hold the pipes.
	defer time.AfterFunc(stopStep, func() { closeAll(pipes) }).Stop()
	readers.Wait()
	closeAll(pipes)
	if hasEndedItself {
		p.stderr.noteCrash()
	}
	p.peer.Close(protocol.Failuref(protocol.OutcomeUnknown,
		"the server ended in mid-call (%v); the call may have taken effect, so check before you repeat it", p.cmd.ProcessState))
}

func (p *Process) exitsWithin(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

// Send implements peer.Sender. It queues, so that a server which stops reading holds no caller past its context.
func (p *Process) Send(ctx context.Context, message *protocol.Message, _ *host.Call) error {
	select {
	case <-p.exited:
	default:
		select {
		case p.queue <- outgoing{ctx, message}:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.exited:
		}
	}
	<-p.peer.Done() // so that whoever tries again does not find this process
	return fmt.Errorf("%w: the server has ended", host.ErrNotStarted)
}

// write sends all that has queued up in one system call.
func (p *Process) write(ctx context.Context, stdin *os.File) {
	buffer := bufio.NewWriterSize(stdin, bufferSize)
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-p.queue:
			if next.ctx.Err() == nil || !next.message.IsRequest() {
				_, _ = next.message.WriteTo(buffer) // Flush reports it.
				_ = buffer.WriteByte('\n')
			}
			if len(p.queue) == 0 && buffer.Flush() != nil {
				return
			}
		}
	}
}

// Peer implements pool.Upstream.
func (p *Process) Peer() *peer.Peer { return p.peer }

// HasSession implements pool.Upstream.
func (p *Process) HasSession() bool { return true }

// Close implements pool.Upstream. It reports the exit status and the last lines of standard error.
func (p *Process) Close() error {
	p.isClosed.Store(true)
	p.stop()
	<-p.ended
	return fmt.Errorf("the server ended (%v)%s", p.cmd.ProcessState, p.stderr.summary())
}
