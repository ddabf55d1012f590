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
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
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
	Log            *slog.Logger
}

// DefaultListen is where NATS clients look for a server.
const DefaultListen = "127.0.0.1:4222"

// Server is a running nats-server.
type Server struct {
	nats   *server.Server
	lock   *flock.Flock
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
	s, err := run(ctx, "bus", config, options.Log)
	if err != nil {
		return nil, err
	}
	s.logins, s.isOpen = logins, logins == nil && !asksForCredentials(config)
	return s, nil
}

// run starts a server, which messages call by that name.
func run(ctx context.Context, name string, config *server.Options, to *slog.Logger) (*Server, error) {
	lock, err := lockStore(config.StoreDir)
	if err != nil {
		return nil, err
	}
	s := &Server{lock: lock}
	s.nats, err = server.NewServer(config)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("configuring the embedded %s: %w", name, err), lock.Unlock())
	}
	log := &logger{log: to, name: "embedded " + name, fatal: make(chan error, 1)}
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

// lockStore keeps a second server out: nats-server does not, and two would corrupt the store.
func lockStore(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the data directory: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	locked, err := lock.TryLock()
	switch {
	case err != nil:
		return nil, fmt.Errorf("locking the data directory: %w", err)
	case !locked:
		return nil, fmt.Errorf("another edge uses the data directory %s; join its bus with --nats, or choose another --data", dir)
	}
	return lock, nil
}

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
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
	_ = s.lock.Unlock()
}

// textKey is the attribute of a log line that holds nats-server's own words.
const textKey = "says"

// logger passes on what needs an operator's attention.
type logger struct {
	log   *slog.Logger
	name  string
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
	l.log.Error(l.name, textKey, text)
}

func (l *logger) Warnf(format string, args ...any) {
	l.log.Warn(l.name, textKey, fmt.Sprintf(format, args...))
}

func (*logger) Noticef(string, ...any) {}
func (*logger) Debugf(string, ...any)  {}
func (*logger) Tracef(string, ...any)  {}
