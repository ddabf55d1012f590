package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/bus/embedded"
	"github.com/weft-mcp/weft/internal/cli"
)

type busFlags struct {
	cli.Bus
	BusListen string `group:"Embedded bus (without --nats)" placeholder:"127.0.0.1:4222" help:"Address for workers and other edges."`
	Data      string `group:"Embedded bus (without --nats)" placeholder:"DIR" help:"Directory of the store. The default is weft/data in the user's configuration directory."`
	BusConfig string `group:"Embedded bus (without --nats)" placeholder:"FILE" help:"An ordinary nats-server configuration."`
}

// joinBus connects to the bus of --nats, or else starts one. Leave must follow.
func (f *flags) joinBus(ctx context.Context, log *slog.Logger) (conn *bus.Conn, leave func(), err error) {
	const name = "weft edge"
	if f.NATS != "" {
		if f.BusConfig != "" {
			return nil, nil, errors.New("--bus-config configures the embedded bus, which --nats replaces")
		}
		if conn, err = f.Dial(ctx, name, log); err != nil {
			return nil, nil, err
		}
		return conn, conn.NATS.Close, nil
	}
	server, err := f.startBus(ctx, log)
	if err != nil {
		return nil, nil, err
	}
	if conn, err = f.Dial(ctx, name, log, server.InProcess()); err != nil {
		server.Stop()
		return nil, nil, err
	}
	return conn, func() {
		conn.NATS.Close()
		server.Stop()
	}, nil
}

func (f *flags) startBus(ctx context.Context, log *slog.Logger) (*embedded.Server, error) {
	options := embedded.Options{Listen: f.BusListen, Data: f.Data, ConfigFile: f.BusConfig, AllowAnonymous: f.AllowAnonymous, Log: log}
	if options.Listen == "" && options.ConfigFile == "" {
		options.Listen = embedded.DefaultListen
	}
	if options.Data == "" {
		dir, err := os.UserConfigDir()
		if err != nil {
			return nil, fmt.Errorf("%w; choose a directory with --data", err)
		}
		options.Data = filepath.Join(dir, "weft", "data")
	}
	server, err := embedded.Start(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("%w (see --nats, --bus-listen and --data)", err)
	}
	log.Info("embedded bus", "nats", server.URL(), "data", options.Data)
	return server, nil
}
