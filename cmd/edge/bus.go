package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/cli"
	"github.com/weft-mcp/weft/internal/embedded"
	"github.com/weft-mcp/weft/internal/keeper"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/internal/policy"
)

type busFlags struct {
	cli.Bus
	StreamSize streamSize `group:"Bus" placeholder:"SIZE" help:"The max_bytes of each stream that the edge makes, such as 256MiB, for a NATS account that requires one. A stream that exists keeps its own."`
	BusListen  string     `group:"Embedded bus (without --nats)" placeholder:"127.0.0.1:4222" help:"Address for workers and other edges."`
	Data       string     `group:"Embedded bus (without --nats)" placeholder:"DIR" help:"Directory of the store. The default is weft/data in the user's configuration directory."`
	BusConfig  string     `group:"Embedded bus (without --nats)" placeholder:"FILE" help:"An ordinary nats-server configuration."`
}

// storeGrace is how long after its drain a stopping edge waits for a store that does not work.
const storeGrace = 5 * time.Second

// joinBus connects to the bus of --nats, or else starts one. Leave must follow.
func (f *flags) joinBus(ctx context.Context, rules *policy.Live, log *slog.Logger) (conn *bus.Conn, leave func(), err error) {
	conn, disconnect, err := f.connect(ctx, rules, log)
	if err != nil {
		return nil, nil, err
	}
	joined, end := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	group.Go(func() {
		select {
		case <-ctx.Done():
			giveUpOnStore(joined, conn, f.Drain+storeGrace)
		case <-joined.Done():
		}
	})
	return conn, func() {
		end()
		group.Wait()
		disconnect()
	}, nil
}

// giveUpOnStore lets an edge stop. The servers and devices that it hosts keep the results of
// their tasks until those are stored, or the connection is closed, however long that takes.
func giveUpOnStore(ctx context.Context, conn *bus.Conn, after time.Duration) {
	for wait := after; pause.For(ctx, wait); wait = time.Second {
		if conn.StoreTrouble.Err() != nil || !conn.NATS.IsConnected() {
			conn.Log.Error("stopping although the store does not work; tasks whose results are not stored will end as outcome_unknown")
			conn.NATS.Close()
			return
		}
	}
}

func (f *flags) connect(ctx context.Context, rules *policy.Live, log *slog.Logger) (conn *bus.Conn, leave func(), err error) {
	const name = "weft edge"
	if f.NATS != "" {
		if f.BusConfig != "" {
			return nil, nil, errors.New("--bus-config configures the embedded bus, which --nats replaces")
		}
		conn, err = f.Dial(ctx, name, log)
		if err != nil {
			return nil, nil, err
		}
		conn.StreamSize = int64(f.StreamSize)
		return conn, conn.NATS.Close, nil
	}
	removeData, err := f.chooseData()
	if err != nil {
		return nil, nil, fmt.Errorf("%w; choose a directory with --data", err)
	}
	first := rules.Current()
	server, err := f.startBus(ctx, rules, log)
	if err != nil {
		removeData()
		return nil, nil, err
	}
	running, end := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	group.Go(func() { server.DropStrangers(running) })
	group.Go(func() {
		rules.OnReload(running, first, func(before *policy.Policy) { server.Revoke(f.busUsers(before)) })
	})
	stop := func() {
		end()
		group.Wait()
		server.Stop()
		removeData()
	}
	// The bus is up already. It refuses a client in its own process by not reading, which looks like a bus worth waiting for.
	patience, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err = f.Dial(patience, name, log, server.InProcess())
	if err != nil {
		stop()
		if f.BusConfig != "" && errors.Is(err, context.DeadlineExceeded) {
			err = errors.New("the embedded bus refuses this edge; give it credentials that --bus-config accepts, with --nats-user and the like")
		}
		return nil, nil, err
	}
	conn.StreamSize = int64(f.StreamSize)
	stopKeeper, err := keeper.Start(ctx, conn, server.Store())
	if err != nil {
		conn.NATS.Close()
		stop()
		return nil, nil, err
	}
	return conn, func() {
		stopKeeper()
		conn.NATS.Close()
		stop()
	}, nil
}

// chooseData fills in --data. Many edges with --stdio run at once, so each gets a directory that ends with it.
func (f *flags) chooseData() (remove func(), err error) {
	switch {
	case f.Data != "":
	case f.Stdio:
		f.Data = filepath.Join(os.TempDir(), "weft-stdio-"+rand.Text()) // The store makes it, once the disk has room.
		return func() { _ = os.RemoveAll(f.Data) }, nil
	default:
		f.Data, err = os.UserConfigDir()
		f.Data = filepath.Join(f.Data, "weft", "data")
	}
	return func() {}, err
}

func (f *flags) startBus(ctx context.Context, rules *policy.Live, log *slog.Logger) (*embedded.Server, error) {
	options := embedded.Options{
		Listen: f.BusListen, Data: f.Data, ConfigFile: f.BusConfig, AllowAnonymous: f.AllowAnonymous, Log: log,
		Name: kv.KeptPrefix + rand.Text(), BeforeOpen: keeper.BeforeOpen,
	}
	if options.Listen == "" && options.ConfigFile == "" && !f.Stdio {
		options.Listen = embedded.DefaultListen
	}
	options.MaxConnections = f.connectionLimits().Bus
	if options.ConfigFile == "" {
		options.Users = func() embedded.Users { return f.busUsers(rules.Current()) }
	}
	server, err := embedded.Start(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("%w (see --nats, --bus-listen and --data)", err)
	}
	if server.IsOpen() && rules.Current().HasAuth() {
		log.Warn("--bus-config asks for no credentials, so whoever can reach the bus can go around the rules")
	}
	if options.ConfigFile != "" && rules.Current().HasBusUsers() {
		log.Warn("auth.bus has no effect here, since --bus-config decides who may join the bus")
	}
	log.Info("embedded bus", "nats", server.URL(), "data", options.Data)
	return server, nil
}

// busUsers returns nil if anyone may join the embedded bus.
func (f *flags) busUsers(rules *policy.Policy) embedded.Users {
	if !rules.HasAuth() {
		return nil
	}
	return func(name string) (embedded.User, bool) {
		listed, ok := rules.BusUser(name)
		user := embedded.User{Password: listed.Password}
		if !listed.IsEdge {
			user.Permissions = new(embedded.Permissions(bus.NewSubjects(f.Fabric).Permissions(listed.Services, listed.Clients)))
		}
		return user, ok
	}
}
