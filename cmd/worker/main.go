// Worker hosts an existing MCP server on a Weft fabric.
package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/weft-mcp/weft/host"
	"github.com/weft-mcp/weft/host/stdio"
	"github.com/weft-mcp/weft/internal/cli"
)

type flags struct {
	Name      string   `required:"" help:"Name of the service."`
	Isolation string   `required:"" enum:"shared" help:"Who shares one process: shared."`
	Roots     string   `required:"" enum:"client" help:"Who answers roots/list: client."`
	Command   []string `arg:"" help:"The server's command, after --."`
	cli.Bus
	Drain time.Duration `default:"30s" help:"How long running calls may take after a signal to stop."`
	cli.Common
}

func main() {
	os.Exit(cli.Main("worker", "Hosts an existing MCP server on a Weft fabric.", &flags{}))
}

func (f *flags) Serve(ctx context.Context, log *slog.Logger) error {
	conn, err := f.Dial(ctx, "weft worker", log)
	if err != nil {
		return err
	}
	defer conn.NATS.Close()
	return host.Serve(ctx, conn, stdio.New(f.Command, log), host.Options{Service: f.Name, Drain: f.Drain})
}
