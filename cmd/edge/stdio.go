package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/transport/duplex"
	"github.com/weft-mcp/weft/internal/edge/transport/stdio"
	"github.com/weft-mcp/weft/internal/policy"
)

type stdioFlags struct {
	Stdio    bool   `group:"Stdio" help:"Serve one client on standard input and output, and open no port."`
	Service  string `group:"Stdio" placeholder:"NAME" help:"Show only this service, with its own names."`
	View     string `group:"Stdio" placeholder:"NAME" help:"Show this view of --config."`
	Compress string `group:"Stdio" placeholder:"LEVEL" help:"Replace the tools with a few that search and invoke them: low, medium, high, max or search."`
	Token    string `group:"Stdio" placeholder:"TOKEN" help:"The client's bearer token, where --config asks for one."`
}

// busPatience is how long requests that were piped in may wait for the bus, once the input has ended.
const busPatience = 5 * time.Second

// stdioClient is the frontend of the one client that launched the edge.
type stdioClient struct {
	stdioFlags
	startWait time.Duration
	link      *stdio.Link
	opened    chan struct{} // closed once hub and client are set
	hub       *duplex.Hub
	client    duplex.Client
}

func (f *flags) checkStdio() error {
	switch {
	case f.Stdio && f.NATS+f.Servers+f.BusListen+f.BusConfig+f.MQTTListen == "":
		return errors.New("--stdio alone would have no tools; add --servers FILE to host some, or --nats URL to join a running fabric")
	case !f.Stdio && f.Service+f.View+f.Compress != "":
		return errors.New("--service, --view and --compress go with --stdio; over HTTP, the client's URL chooses them")
	case f.Service != "" && f.View+f.Compress != "":
		return errors.New("--service shows one service as it is, and goes with neither --view nor --compress")
	}
	return policy.Compression(f.Compress).Check()
}

func (f *flags) openStdio() *stdioClient {
	// Go would die of a write to a client that has gone, or with the client's terminal, and leave its
	// servers and its store behind. The end of the input follows either.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)
	return &stdioClient{stdioFlags: f.stdioFlags, startWait: f.StartWait, link: stdio.New(os.Stdin, os.Stdout), opened: make(chan struct{})}
}

// open takes no clients from the bus, since they would get this process's rules in place of the fabric's.
func (s *stdioClient) open(ctx context.Context, e *edge.Edge, _ *bus.Conn, hub *duplex.Hub) ([]any, error) {
	endpoint := call.Endpoint{Service: s.Service, View: s.View, Compress: policy.Compression(s.Compress)}
	identity, err := e.Authenticate(ctx, s.Token, endpoint)
	if errors.Is(err, policy.ErrNoToken) {
		return nil, errors.New("--config asks for authentication; put the client's token in WEFT_TOKEN")
	} else if err != nil {
		return nil, fmt.Errorf("--token: %w", err)
	}
	if s.View != "" && e.Policy().View(s.View) == nil {
		return nil, fmt.Errorf("--view: the file of --config has no view %q", s.View)
	}
	s.hub, s.client = hub, duplex.Client{
		Identity: identity,
		Endpoint: endpoint,
		Prepare: func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, s.startWait)
			defer cancel()
			e.Catalog().AwaitStarting(ctx)
		},
	}
	close(s.opened)
	return []any{"on", "stdio"}, nil
}

func (s *stdioClient) shutdown() { s.hub.Shutdown() }

func (s *stdioClient) serve(ctx context.Context) error {
	var giveUp <-chan time.Time
	ended := s.link.Ended()
	for {
		select {
		case <-ended:
			ended, giveUp = nil, time.After(busPatience)
		case <-giveUp:
			return errors.New("standard input closed before the edge could join its bus")
		case <-ctx.Done():
			return nil
		case <-s.opened:
			err := s.hub.Serve(context.WithoutCancel(ctx), s.client, s.link)
			if errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, duplex.ErrStopping) {
				return nil
			}
			return err
		}
	}
}
