// Package duplex serves the clients that keep one connection for all their messages:
// stdio, WebSocket, HTTP+SSE and pipes on the bus. Each is a Link, and the rest is shared.
package duplex

import (
	"context"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const maxConnections = 100_000

// Link carries whole messages. One goroutine reads and another writes, and every
// method returns soon after its context ends.
type Link interface {
	// Read returns io.EOF if the client has finished sending, but may still be reading.
	Read(ctx context.Context) ([]byte, error)
	// Write takes ownership of some messages and sends them. It fails if the client has stopped reading.
	Write(ctx context.Context, messages [][]byte) error
	// Ping keeps a silent connection open. It fails if the client is gone.
	Ping(ctx context.Context) error
	// Close ends the connection, and tells the client why if the transport can.
	Close(ctx context.Context, cause error)
}

// Client is who is at the other end of a Link.
type Client struct {
	// Identity is from Edge.Authenticate. The connection ends when it no longer holds.
	Identity *policy.Identity
	Endpoint call.Endpoint
	// Prepare, if set, holds up the first request after the handshake.
	Prepare func(context.Context)
}

// ErrStopping ends the connections of an edge that shuts down.
var ErrStopping = protocol.Failuref(protocol.Unavailable, "the edge is shutting down; connect again")

// Hub owns the connections of one edge.
type Hub struct {
	edge  *edge.Edge
	drain time.Duration

	byUser   share.Counter[string] // connections
	stopping chan struct{}
	group    sync.WaitGroup

	mu          sync.Mutex
	connections share.Counter[string] // by user; byUser has only those that the roles allow
}

// NewHub returns a hub whose calls may take that long to finish at Shutdown.
func NewHub(e *edge.Edge, drain time.Duration) *Hub {
	return &Hub{edge: e, drain: drain, stopping: make(chan struct{})}
}

// Serve serves one client until it leaves, ctx ends or the hub shuts down. It closes
// the link, and returns why.
func (h *Hub) Serve(ctx context.Context, client Client, link Link) error {
	err := h.enter(client.Identity.User)
	if err != nil {
		link.Close(ctx, err)
		return err
	}
	defer h.leave(client.Identity.User)
	// A modern client is known only by its user. A legacy one's session is entered by its stream.
	user := bus.Audience{User: client.Identity.User}
	h.edge.Clients().Enter(user)
	defer h.edge.Clients().Leave(user)
	return newConnection(ctx, h, client, link).run()
}

// enter counts a connection that Shutdown must wait for. Unless it fails, leave must follow.
func (h *Hub) enter(user string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	select {
	case <-h.stopping:
		return ErrStopping
	default:
	}
	if !h.connections.Take(user, 1, share.Fair(user, maxConnections)) {
		return protocol.Failuref(protocol.Overloaded, "this edge has no room for another connection of yours; try again shortly")
	}
	h.group.Add(1)
	return nil
}

func (h *Hub) leave(user string) {
	h.connections.Release(user, 1)
	h.group.Done()
}

// Shutdown lets running calls finish, refuses new ones, and closes every connection. Call it once.
func (h *Hub) Shutdown() {
	h.mu.Lock()
	close(h.stopping)
	h.mu.Unlock()
	h.edge.Drain()
	h.group.Wait()
}
