package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/weft-mcp/weft/edge/web"
	"github.com/weft-mcp/weft/policy"
)

type httpFlags struct {
	Listen         string   `group:"HTTP" default:"127.0.0.1:8080" help:"Address of the HTTP port."`
	AllowedHosts   []string `group:"HTTP" placeholder:"NAME" help:"DNS names by which clients reach the edge, beside localhost and IP addresses."`
	AllowedOrigins []string `group:"HTTP" placeholder:"ORIGIN" help:"Web pages that may call the edge, such as https://app.example.com."`
}

// port is the edge's HTTP port.
type port struct {
	server   *web.Server
	listener net.Listener
	url      string
}

func (f *flags) openPort(ctx context.Context, rules *policy.Policy, log *slog.Logger) (*port, error) {
	server, err := web.New(web.Options{AllowedHosts: f.AllowedHosts, AllowedOrigins: f.AllowedOrigins, Drain: f.Drain, Log: log})
	if err != nil {
		return nil, err
	}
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
	return &port{server: server, listener: listener, url: "http://" + listener.Addr().String() + "/mcp"}, nil
}

func (p *port) serve(ctx context.Context) error { return p.server.Serve(ctx, p.listener) }
