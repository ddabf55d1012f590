package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge"
	"github.com/weft-mcp/weft/internal/edge/transport/duplex"
	"github.com/weft-mcp/weft/internal/edge/transport/pipe"
	"github.com/weft-mcp/weft/internal/edge/transport/sse"
	"github.com/weft-mcp/weft/internal/edge/transport/streamable"
	"github.com/weft-mcp/weft/internal/edge/transport/web"
	"github.com/weft-mcp/weft/internal/edge/transport/websocket"
	"github.com/weft-mcp/weft/internal/listen"
	"github.com/weft-mcp/weft/internal/memory"
	"github.com/weft-mcp/weft/internal/policy"
)

type httpFlags struct {
	Listen         string   `group:"HTTP" default:"127.0.0.1:8080" help:"Address of the HTTP port, or unix:PATH for a socket that only this user can use."`
	TLSCert        string   `name:"tls-cert" group:"HTTP" placeholder:"FILE" help:"Certificate chain (PEM) for HTTPS and HTTP/2. A renewed one is used without a restart."`
	TLSKey         string   `name:"tls-key" group:"HTTP" placeholder:"FILE" help:"Key (PEM) of the certificate."`
	AllowedHosts   []string `group:"HTTP" placeholder:"NAME" help:"DNS names by which clients reach the edge, beside localhost and IP addresses."`
	AllowedOrigins []string `group:"HTTP" placeholder:"ORIGIN" help:"Web pages that may call the edge, such as https://app.example.com."`
}

// port is the edge's HTTP port.
type port struct {
	server   *web.Server
	listener net.Listener
	where    []any
	sse      *sse.Transport

	// Open sets these.
	hub   *duplex.Hub
	pipes *pipe.Listener
}

func (f *flags) openPort(ctx context.Context, rules *policy.Policy, log *slog.Logger) (*port, error) {
	server, err := web.New(web.Options{AllowedHosts: f.AllowedHosts, AllowedOrigins: f.AllowedOrigins, Drain: f.Drain, Log: log})
	if err != nil {
		return nil, err
	}
	secure, err := f.tlsConfig(log)
	if err != nil {
		return nil, err
	}
	p, scheme := &port{server: server, sse: sse.New()}, "http://"
	server.HandleMCP("/mcp", streamable.Serve)
	server.HandleMCP("/sse", p.sse.Serve)
	server.HandleMCP("/ws", websocket.Serve)
	if secure != nil {
		scheme = "https://"
	}
	if path, isUnix := strings.CutPrefix(f.Listen, "unix:"); isUnix {
		p.listener, err = listen.Unix(ctx, path)
		if err != nil {
			return nil, fmt.Errorf("--listen: %w", err)
		}
		p.where = []any{"url", scheme + "localhost/mcp", "socket", path}
	} else {
		p.listener, err = f.listenTCP(ctx, rules)
		if err != nil {
			return nil, err
		}
		p.where = []any{"url", scheme + p.listener.Addr().String() + "/mcp"}
	}
	most := f.connectionLimits().HTTP
	p.listener, p.where = listen.Guard(p.listener, most, secure), append(p.where, "max_connections", most, "memory", memory.Size(memory.Limit()).String())
	return p, nil
}

// tlsConfig returns nil if the port has no TLS.
func (f *httpFlags) tlsConfig(log *slog.Logger) (*tls.Config, error) {
	if (f.TLSCert == "") != (f.TLSKey == "") {
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	if f.TLSCert == "" {
		return nil, nil
	}
	return listen.TLS(f.TLSCert, f.TLSKey, log)
}

func (f *flags) listenTCP(ctx context.Context, rules *policy.Policy) (net.Listener, error) {
	address, err := net.ResolveTCPAddr("tcp", f.Listen)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	if !address.IP.IsLoopback() && !rules.RequiresAuth() && !f.AllowAnonymous {
		return nil, errors.New("--listen would let other machines call every tool; add auth in --config, or pass --allow-anonymous")
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return listener, nil
}

// open also takes the clients on the bus.
func (p *port) open(_ context.Context, e *edge.Edge, conn *bus.Conn, hub *duplex.Hub) ([]any, error) {
	pipes, err := pipe.Listen(conn, e, hub, p.sse.TakePosts)
	if err != nil {
		return nil, err
	}
	p.hub, p.pipes = hub, pipes
	p.sse.Join(conn, pipes.ID)
	p.server.SetEdge(e, hub)
	return p.where, nil
}

// shutdown keeps the pipes open to the last, since calls may need the answers that other edges pass on.
func (p *port) shutdown() {
	p.pipes.Drain()
	p.hub.Shutdown()
	p.pipes.Close()
	p.sse.Close()
}

func (p *port) serve(ctx context.Context) error { return p.server.Serve(ctx, p.listener) }
