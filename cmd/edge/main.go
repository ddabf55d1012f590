// Edge is the front of a Weft fabric: MCP clients connect to it, and it passes their calls to workers.
package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/cli"
	"github.com/weft-mcp/weft/internal/edge"
	"github.com/weft-mcp/weft/internal/edge/transport/duplex"
	"github.com/weft-mcp/weft/internal/listen"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/internal/telemetry"
)

type flags struct {
	httpFlags
	stdioFlags
	serversFlags
	mqttFlags
	policyFlags
	taskFlags
	busFlags
	metricsFlags
	adminFlags
	Drain time.Duration `default:"30s" help:"How long running calls may take after a signal to stop."`
	cli.Common
}

func main() {
	os.Exit(cli.Main("edge", "The front of a Weft fabric. MCP clients connect to any edge, which passes their calls to workers.", &flags{}))
}

// frontend is how clients reach the edge: a port, or the standard streams.
type frontend interface {
	// serve runs from the start, until ctx ends or no client can come any more.
	serve(ctx context.Context) error
	// open lets clients in, and returns log attributes that say where.
	open(ctx context.Context, e *edge.Edge, conn *bus.Conn, hub *duplex.Hub) ([]any, error)
	// shutdown follows open. It lets running calls finish, and closes the connections.
	shutdown()
}

func (f *flags) newFrontend(ctx context.Context, rules *policy.Policy, log *slog.Logger) (frontend, error) {
	if err := f.checkStdio(); err != nil {
		return nil, err
	}
	if f.Stdio {
		return f.openStdio(), nil
	}
	return f.openPort(ctx, rules, log)
}

func (f *flags) connectionLimits() listen.Limits {
	return listen.NewLimits(f.NATS == "", f.MQTTListen != "")
}

// Serve opens the port first, so that probes are answered while the bus is not up.
func (f *flags) Serve(ctx context.Context, log *slog.Logger) (err error) {
	if err := f.taskOptions().Check(); err != nil {
		return err
	}
	rules, err := policy.Open(f.Config)
	if err != nil {
		return err
	}
	options := edge.Options{Policy: rules, Tasks: f.taskOptions(), HasOwnRules: f.Stdio}
	if !f.Stdio { // The one client on stdio waits once, before its first request.
		options.StartWait = f.StartWait
	}
	closeAudit, err := f.openAudit(&options, log)
	if err != nil {
		return err
	}
	defer closeAudit()
	file, err := f.openServers()
	if err != nil {
		return err
	}
	front, err := f.newFrontend(ctx, rules.Current(), log)
	if err != nil {
		return err
	}
	watch, startAdmin := f.openMetrics(front, &options), f.openAdmin(front, &options)
	defer telemetry.StartTraces(ctx, "weft-edge", log)()
	ctx, stop := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer stop()
		return front.serve(ctx)
	})
	group.Go(func() error {
		rules.Run(ctx, log)
		return nil
	})
	defer func() {
		stop()
		err = cmp.Or(group.Wait(), err)
	}()

	conn, leave, err := f.joinBus(ctx, rules, log)
	if err != nil {
		return err
	}
	defer leave()
	e, err := edge.Start(ctx, conn, options)
	if err != nil {
		return err
	}
	defer e.Close()
	watch(e, conn)
	stopAdmin, err := startAdmin(e, conn)
	if err != nil {
		return err
	}
	defer stopAdmin()
	defer f.hostServers(ctx, file, conn, e, rules)()
	stopDevices, err := f.acceptDevices(ctx, conn, rules, log)
	if err != nil {
		return err
	}
	defer stopDevices()
	hub := duplex.NewHub(e, f.Drain)
	where, err := front.open(ctx, e, conn, hub)
	if err != nil {
		return err
	}
	log.Info("ready", where...)
	<-ctx.Done()
	front.shutdown()
	return group.Wait()
}
