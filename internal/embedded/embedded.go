// Package embedded runs nats-server, with JetStream, inside the program.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// Options configure a Server.
type Options struct {
	// Listen is the address for NATS clients. Port 0 picks a free one. If it is
	// empty, the config file decides, and without one no port is opened.
	Listen string
	// Data is the directory of the store.
	Data string
	// ConfigFile is an ordinary nats-server configuration.
	ConfigFile string
	// MaxConnections, if set, bounds the clients, unless ConfigFile has a max_connections.
	MaxConnections int
	// Users, if set, returns who may connect from other processes just now. While it returns nil, anyone may.
	// It is not for use with ConfigFile, which has its own.
	Users func() Users
	// AllowAnonymous permits a port beyond loopback that asks for no credentials.
	AllowAnonymous bool
	// Name is the server's, and tells its clients that they can ask for syncs. A server that
	// ConfigFile names keeps that name, and then syncs every write unless the file says otherwise.
	Name string
	// BeforeOpen, if set, is called once, when the store is locked and not yet open.
	BeforeOpen func(*Store)
	Log        *slog.Logger
}

// DefaultListen is where NATS clients look for a server.
const DefaultListen = "127.0.0.1:4222"

// Server is a running nats-server.
type Server struct {
	nats   *server.Server
	store  *Store
	stop   func()  // ends the store's goroutine, and waits for it
	logins *logins // nil without Options.Users
	isOpen bool
}

// Start runs a server, and returns once it accepts clients.
func Start(ctx context.Context, options Options) (*Server, error) {
	config, err := configure(options)
	if err != nil {
		return nil, err
	}
	var logins *logins
	if options.Users != nil {
		logins = newLogins(options)
		config.CustomClientAuthentication, config.AuthTimeout = logins, loginSeconds
	}
	s, err := run(ctx, "bus", config, options.Log, options.BeforeOpen)
	if err != nil {
		return nil, err
	}
	s.logins, s.isOpen = logins, logins == nil && !asksForCredentials(config)
	return s, nil
}

// run starts a server, which messages call by that name.
func run(ctx context.Context, name string, config *server.Options, to *slog.Logger, beforeOpen func(*Store)) (*Server, error) {
	// By default nats-server keeps to a part of the room that was free at its start, which may have been none.
	if config.JetStreamMaxStore <= 0 {
		config.JetStreamMaxStore = 1 << 60
	}
	ns, err := server.NewServer(config)
	if err != nil {
		return nil, fmt.Errorf("configuring the embedded %s: %w", name, err)
	}
	store := newStore(config, to.With("of", "embedded "+name), beforeOpen)
	store.nats = ns
	noRoom := store.tryDisk()
	if noRoom != nil && !isOutOfRoom(noRoom) {
		return nil, errors.Join(noRoom, store.lock.Unlock())
	}
	config.JetStream = noRoom == nil // The server would not start if its JetStream did not.
	s := &Server{nats: ns, store: store, stop: func() {}}
	log := &logger{log: to, name: "embedded " + name, store: store, fatal: make(chan error, 1)}
	_, log.hasOwnLogins = config.CustomClientAuthentication.(*logins)
	s.nats.SetLogger(log, false, false)
	s.nats.Start()
	for !s.nats.ReadyForConnections(50 * time.Millisecond) {
		select {
		case err = <-log.fatal:
		case <-ctx.Done():
			err = ctx.Err()
		default:
			continue
		}
		s.Stop()
		return nil, fmt.Errorf("starting the embedded %s: %w", name, err)
	}
	if noRoom != nil {
		store.Fail(noRoom)
		if store.lock.Locked() {
			_ = store.open() // What is stored may be readable meanwhile.
		}
	}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { store.run(life) })
	s.stop = func() {
		cancel()
		running.Wait()
	}
	return s, nil
}

func configure(options Options) (*server.Options, error) {
	config := &server.Options{}
	if options.ConfigFile != "" {
		if err := config.ProcessConfigFile(options.ConfigFile); err != nil {
			return nil, fmt.Errorf("reading the bus config %s: %w", options.ConfigFile, err)
		}
		if options.Listen == "" && config.Port == 0 {
			options.Listen = DefaultListen
		}
	}
	config.JetStream, config.NoSigs = true, true
	config.MaxConn = cmp.Or(config.MaxConn, options.MaxConnections)
	if config.ServerName == "" {
		config.ServerName = options.Name
	} else if config.SyncInterval == 0 {
		config.SyncAlways = true
	}
	if config.StoreDir == "" {
		config.StoreDir = options.Data
	}
	if options.Listen != "" {
		var err error
		config.Host, config.Port, err = splitAddress(options.Listen)
		if err != nil {
			return nil, fmt.Errorf("the bus address %w", err)
		}
	}
	config.DontListen = config.Port == 0
	if options.AllowAnonymous || options.Users != nil && options.Users() != nil {
		return config, nil
	}
	return config, checkExposure(config)
}

// splitAddress returns a host and a port as nats-server takes them.
func splitAddress(address string) (string, int, error) {
	host, port, splitErr := net.SplitHostPort(address)
	number, err := strconv.ParseUint(port, 10, 16)
	if splitErr != nil || err != nil {
		return "", 0, fmt.Errorf("%q is not HOST:PORT", address)
	}
	return host, cmp.Or(int(number), server.RANDOM_PORT), nil
}

// Store returns the server's JetStream.
func (s *Server) Store() *Store { return s.store }

// URL returns the address for NATS clients in other processes, or "" if it has no port.
func (s *Server) URL() string {
	if s.nats.Addr() == nil {
		return ""
	}
	return s.nats.ClientURL()
}

// InProcess is the option that connects a client of this process without a socket.
func (s *Server) InProcess() nats.Option { return nats.InProcessServer(s.nats) }

// IsOpen reports whether a config file lets clients in with no credentials.
func (s *Server) IsOpen() bool { return s.isOpen }

func (s *Server) disconnect(matches func(*server.ConnInfo) bool) {
	list, err := s.nats.Connz(&server.ConnzOptions{Username: true, Limit: math.MaxInt32})
	if err != nil { // Connz fails only for options that make no sense.
		return
	}
	for _, conn := range list.Conns {
		if matches(conn) {
			_ = s.nats.DisconnectClientByID(conn.Cid) // It fails for one that has left already.
		}
	}
}

// Stop shuts the server down and waits for it.
func (s *Server) Stop() {
	s.stop()
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
	_ = s.store.lock.Unlock()
}

// textKey is the attribute of a log line that holds nats-server's own words.
const textKey = "says"

// logger passes on what needs an operator's attention.
type logger struct {
	log   *slog.Logger
	name  string
	store *Store
	fatal chan error
	// hasOwnLogins says that type logins reports refusals.
	hasOwnLogins bool
}

func (l *logger) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
	}
	l.Errorf(format, args...)
}

func (l *logger) Errorf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	// A client that was refused tries again several times a second, and each of these lines would differ in its port.
	if l.hasOwnLogins && strings.Contains(text, server.ErrAuthentication.Error()) {
		return
	}
	l.store.onLog(text)
	l.log.Error(l.name, textKey, text)
}

func (l *logger) Warnf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	l.store.onLog(text)
	l.log.Warn(l.name, textKey, text)
}

func (*logger) Noticef(string, ...any) {}
func (*logger) Debugf(string, ...any)  {}
func (*logger) Tracef(string, ...any)  {}
