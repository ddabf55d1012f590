// Edge is the front of a Weft fabric: MCP clients connect to it, and it passes their calls to workers.
package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft-mcp/weft/edge"
	"github.com/weft-mcp/weft/internal/cli"
	"github.com/weft-mcp/weft/policy"
)

type flags struct {
	httpFlags
	policyFlags
	busFlags
	Drain time.Duration `default:"30s" help:"How long running calls may take after a signal to stop."`
	cli.Common
}

func main() {
	os.Exit(cli.Main("edge", "The front of a Weft fabric. MCP clients connect to any edge, which passes their calls to workers.", &flags{}))
}

// Serve opens the port first, so that probes are answered while the bus is not up.
func (f *flags) Serve(ctx context.Context, log *slog.Logger) error {
	rules, err := policy.Open(f.Config)
	if err != nil {
		return err
	}
	port, err := f.openPort(ctx, rules.Current(), log)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	front, ctx := errgroup.WithContext(ctx)
	front.Go(func() error { return port.serve(ctx) })
	front.Go(func() error {
		rules.Run(ctx, log)
		return nil
	})
	defer func() {
		stop()
		_ = front.Wait()
	}()

	conn, leave, err := f.joinBus(ctx, log)
	if err != nil {
		return err
	}
	defer leave()
	e, err := edge.Start(ctx, conn, edge.Options{Policy: rules})
	if err != nil {
		return err
	}
	defer e.Close()
	port.server.SetEdge(e)
	log.Info("ready", "url", port.url)
	return front.Wait()
}
