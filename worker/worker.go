// Package worker publishes an ordinary go-sdk MCP server on a Weft fabric.
//
// The server keeps its middleware and typed tools, and may change while it runs.
// Handlers find the caller in req.Extra.TokenInfo. Run the same service in
// several processes, and the edges share the calls among them.
package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/nats-io/nats.go"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/heap"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/backend/sdk"
	"github.com/weft-mcp/weft/internal/host/wrap/revisions"
	"github.com/weft-mcp/weft/internal/host/wrap/tasking"
	"github.com/weft-mcp/weft/protocol"
)

// Options say where and how a server is published. Only Service is required.
type Options struct {
	// Service names the server in the fabric. Clients see its tools as <Service>__<tool>.
	Service string

	// URL is the bus: one NATS URL, or several separated by commas. The default is
	// $WEFT_NATS, or else nats://127.0.0.1:4222.
	URL string
	// NATSOptions add credentials or TLS to the connection that Run makes.
	NATSOptions []nats.Option
	// Conn is a connection to use in place of URL. Run leaves it open.
	Conn *nats.Conn
	// Fabric is the name of the fabric, where several share a bus. The default is
	// $WEFT_FABRIC, or else "weft".
	Fabric string

	// PerCaller says that the server's lists depend on who asks, as they do with
	// middleware that hides tools from some users. Otherwise edges show everyone
	// the lists that the user "anonymous" gets.
	PerCaller bool
	// Notifier, if set, tells single callers that their lists have changed. It implies PerCaller.
	Notifier *Notifier

	// Tasks overrides, by tool, when a call becomes a task. By default one does after
	// 5 s, if its client has the Tasks extension.
	Tasks TaskModes

	// Capacity is how many calls this process runs at once. The default is 1024.
	// One authenticated user gets at most half of them.
	Capacity int
	// Drain is how long running calls may take once ctx has ended. The default is 30 s.
	Drain time.Duration
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Run publishes the server until ctx ends, lets running calls finish, and returns
// nil. It waits for a bus that is not up yet, and outlasts restarts of the bus.
//
// While it runs, the process collects garbage only once its heap has grown to about 64 MiB,
// which lets a busy worker take a tenth to a fifth more calls. Setting GOGC or GOMEMLIMIT turns that off.
func Run(ctx context.Context, server *mcp.Server, options *Options) error {
	if server == nil || options == nil {
		return errors.New("worker.Run needs a server, and Options that name its Service")
	}
	if err := protocol.CheckServiceName(options.Service); err != nil {
		return err
	}
	if err := options.Tasks.Check(); err != nil {
		return err
	}
	conn, err := connect(ctx, options)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	if options.Conn == nil {
		defer conn.NATS.Close()
	}

	ctx, stop := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	background.Go(func() { heap.HoldFloor(ctx) })

	log := conn.Log.With("service", options.Service)
	var backend host.Backend = sdk.New(server, sdk.Options{PerCaller: options.PerCaller || options.Notifier != nil, Log: log})
	if options.Notifier != nil {
		backend = notifying{backend, options.Notifier}
	}
	backend = revisions.Wrap(tasking.Wrap(backend, options.Tasks, log))
	return host.Serve(ctx, conn, backend, host.Options{Service: options.Service, Capacity: options.Capacity, Drain: options.Drain})
}

func connect(ctx context.Context, options *Options) (*bus.Conn, error) {
	fabric := cmp.Or(options.Fabric, os.Getenv("WEFT_FABRIC"))
	if options.Conn != nil {
		return bus.Wrap(options.Conn, fabric, options.Logger)
	}
	return bus.Dial(ctx, bus.Config{
		URL: cmp.Or(options.URL, os.Getenv("WEFT_NATS")), Fabric: fabric,
		Name: "weft worker " + options.Service, Options: options.NATSOptions, Log: options.Logger,
	})
}
