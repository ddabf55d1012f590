// Package stdio is the backend for an MCP server that runs as a child process.
package stdio

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/weft-mcp/weft/host"
	"github.com/weft-mcp/weft/host/peer"
	"github.com/weft-mcp/weft/protocol"
)

// process is one running server. It implements peer.Link.
type process struct {
	peer   *peer.Peer
	stdin  io.WriteCloser
	turn   chan struct{} // held while writing
	stop   context.CancelFunc
	exited chan struct{}
}

func start(command []string, options peer.Options, log *slog.Logger) (*process, error) {
	ctx, stop := context.WithCancel(context.Background())
	p := &process{turn: make(chan struct{}, 1), stop: stop, exited: make(chan struct{})}
	p.peer = peer.New(p, options)
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stderr, cmd.WaitDelay = os.Stderr, 2*time.Second
	cmd.Cancel = func() error { return p.stdin.Close() }
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		p.stdin, err = cmd.StdinPipe()
	}
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		stop()
		return nil, err
	}
	go func() {
		defer close(p.exited)
		p.read(ctx, stdout, log)
		stop()
		_ = cmd.Wait()
		p.peer.Close(protocol.Failuref(protocol.OutcomeUnknown, "the server ended in mid-call (%v); the call may have taken effect", cmd.ProcessState))
	}()
	return p, nil
}

func (p *process) read(ctx context.Context, stdout io.Reader, log *slog.Logger) {
	lines := bufio.NewScanner(stdout)
	lines.Buffer(nil, protocol.MaxMessageSize)
	for lines.Scan() {
		if message, err := protocol.Parse(append([]byte(nil), lines.Bytes()...)); err == nil {
			p.peer.Receive(ctx, message, nil)
		} else {
			log.Debug("ignored a line of the server's output", "cause", err)
		}
	}
}

// Send implements peer.Link.
func (p *process) Send(ctx context.Context, message *protocol.Message, _ *host.Call) error {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if _, err := p.stdin.Write(append(message.Append(nil), '\n')); err != nil {
		return fmt.Errorf("%w: %w", host.ErrNotStarted, err)
	}
	return nil
}

func (p *process) close() {
	p.stop()
	<-p.exited
}
