// Package bus is the fabric's protocol on NATS: subjects, beats, calls and their
// frames, and pipes. docs/protocol.md specifies it.
package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/weft-mcp/weft/internal/journal"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/internal/redact"
	"github.com/weft-mcp/weft/internal/throttle"
	"github.com/weft-mcp/weft/internal/trouble"
	"github.com/weft-mcp/weft/protocol"
)

// defaultFabric is the name of a fabric that was given none.
const defaultFabric = "weft"

// Conn is a NATS connection to one fabric.
type Conn struct {
	NATS *nats.Conn
	Subjects
	Log *slog.Logger
	// Journal keeps what Log was told about each service.
	Journal *journal.Journal

	// StreamSize is the max_bytes of each stream that an edge makes, or 0 for no limit.
	StreamSize int64
	// StoreTrouble holds what an edge knows to be wrong with the store.
	StoreTrouble trouble.Board
}

// Config says how to reach a bus.
type Config struct {
	URL     string // one or several, separated by commas
	Fabric  string
	Name    string // shown in the server's monitoring
	Options []nats.Option
	Log     *slog.Logger
}

// Wrap joins a fabric on a connection that the caller owns.
func Wrap(nc *nats.Conn, fabric string, log *slog.Logger) (*Conn, error) {
	conn := &Conn{NATS: nc, Subjects: NewSubjects(fabric)}
	if protocol.CheckServiceName(conn.Fabric) != nil {
		return nil, fmt.Errorf(`invalid fabric name %q: use up to %d letters, digits, "-" and "_"`, fabric, protocol.MaxServiceName)
	}
	conn.Journal, conn.Log = journal.New(cmp.Or(log, slog.Default()))
	return conn, nil
}

const redialInterval = 250 * time.Millisecond

// Dial connects to the bus, and waits until ctx ends for one that is not up yet.
// It fails at once if the bus answers and refuses. The connection then redials for ever.
func Dial(ctx context.Context, config Config) (*Conn, error) {
	conn, err := Wrap(nil, config.Fabric, config.Log)
	if err != nil {
		return nil, err
	}
	address := cmp.Or(config.URL, nats.DefaultURL)
	shown, ok := redact.Origins(address, "nats")
	if !ok {
		return nil, errors.New("the bus URL is malformed; write nats://[USER:PASSWORD@]HOST:PORT and percent-encode the password")
	}
	options := append(conn.options(config.Name), config.Options...)
	seldom := throttle.Logger(conn.Log, 30*time.Second)
	for {
		conn.NATS, err = nats.Connect(address, options...)
		if err == nil {
			return conn, nil
		}
		if errors.Is(err, nats.ErrAuthorization) {
			return nil, fmt.Errorf("cannot join the bus at %s: %w; give its user and password, as in nats://USER:PASSWORD@HOST:PORT. "+
				`An edge whose config has "auth" takes only those that it lists under auth.bus, and a client on stdio needs "weft stdio" instead`, shown, err)
		}
		if !mayComeUp(err) {
			return nil, fmt.Errorf("cannot join the bus at %s: %w", shown, err)
		}
		seldom.Warn("waiting for the bus", "url", shown, "cause", err)
		if !pause.For(ctx, redialInterval) {
			return nil, ctx.Err()
		}
	}
}

func (c *Conn) options(name string) []nats.Option {
	return []nats.Option{
		nats.Name(name),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(redialInterval),
		nats.ReconnectJitter(100*time.Millisecond, 100*time.Millisecond),
		nats.IgnoreAuthErrorAbort(),
		// A message that waited out a reconnect would arrive after its sender gave up.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(time.Second),
		nats.MaxPingsOutstanding(3),
		nats.FlusherTimeout(4 * time.Second),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { c.Log.Warn("lost the bus; redialling", "cause", err) }),
		nats.ReconnectHandler(func(*nats.Conn) { c.Log.Info("back on the bus") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			c.Log.Error("the bus reports an error", "cause", err)
		}),
	}
}

// mayComeUp tells a bus that is absent, starting or full from one that refuses us.
func mayComeUp(err error) bool {
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network.Op != "remote error" // a TLS alert
	}
	isFull := strings.Contains(err.Error(), nats.MAX_CONNECTIONS_ERR)
	return isFull || errors.Is(err, nats.ErrNoServers) || errors.Is(err, nats.ErrTimeout) || errors.Is(err, io.EOF)
}

// OnReconnect returns a channel that receives whenever the connection is back,
// and a function that releases it.
func (c *Conn) OnReconnect() (<-chan nats.Status, func()) {
	statuses := c.NATS.StatusChanged(nats.CONNECTED)
	return statuses, func() { c.NATS.RemoveStatusListener(statuses) }
}

// Subscribe calls handle for each message, one at a time. The returned function
// unsubscribes, and waits for a call of handle that is under way.
func (c *Conn) Subscribe(subject string, handle nats.MsgHandler) (stop func(), err error) {
	_, stop, err = c.subscribe(subject, "", handle)
	return stop, err
}

// subscribe shares the messages among the members of a queue group, if it names one.
func (c *Conn) subscribe(subject, queue string, handle nats.MsgHandler) (sub *nats.Subscription, stop func(), err error) {
	sub, err = c.NATS.QueueSubscribe(subject, queue, handle)
	if err != nil {
		return nil, nil, fmt.Errorf("subscribing to %s: %w", subject, err)
	}
	closed := make(chan struct{})
	sub.SetClosedHandler(func(string) { close(closed) })
	return sub, func() {
		// It fails only on a closed connection, whose subscriptions have ended already.
		if sub.Unsubscribe() == nil {
			<-closed
		}
	}, nil
}

// Flush waits a moment for the server to confirm all that was sent.
func (c *Conn) Flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return c.NATS.FlushWithContext(ctx)
}

// ChunkSize is the most payload that one NATS message carries. It is small, so
// that a large transfer does not hold up beats and other calls.
func (c *Conn) ChunkSize() int { return int(min(256<<10, c.NATS.MaxPayload()/2)) }
