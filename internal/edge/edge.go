// Package edge puts one replica of the fabric's front together. Every transport is a thin adapter
// that passes each message to Edge.Handle, and every call takes the one path in chain.go.
//
// An edge owns nothing that it cannot rebuild from the bus, so any edge can take
// a client's next request, its answer to a question, a cancel or a resumed stream.
package edge

import (
	"errors"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/budget"
	"github.com/weft-mcp/weft/internal/edge/drift"
	"github.com/weft-mcp/weft/internal/edge/intercept/connected"
	"github.com/weft-mcp/weft/internal/edge/intercept/record"
	"github.com/weft-mcp/weft/internal/edge/resolve"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/edge/subscribe"
	"github.com/weft-mcp/weft/internal/edge/tasks"
	"github.com/weft-mcp/weft/internal/policy"
)

// Edge holds the parts of one replica. Each part has the logic of its own job.
type Edge struct {
	conn     *bus.Conn
	rules    *policy.Live
	drift    *drift.Monitor
	recorder *record.Recorder
	router   *route.Router
	resolver *resolve.Resolver
	sessions *Sessions
	streams  *subscribe.Streams
	clients  *connected.Clients
	tasks    *tasks.Extension
	chains   chains
	budget   *budget.Budget

	drain      func()
	background *background
}

// ID returns the id by which the other edges know this one.
func (e *Edge) ID() string { return e.sessions.peers.Self }

// Policy returns the rules in force.
func (e *Edge) Policy() *policy.Policy { return e.rules.Current() }

// RulesProblem returns why the rules in force may not be those that the operator means, or nil.
func (e *Edge) RulesProblem() error { return e.drift.Problem() }

// StoreProblem returns what is wrong with the store, or nil. It leaves the edge ready, since most calls need no store, and all edges share it.
func (e *Edge) StoreProblem() error { return e.conn.StoreTrouble.Err() }

// OthersRules returns what the other edges say of theirs.
func (e *Edge) OthersRules() []drift.State { return e.drift.Others() }

// Catalog has all services, whatever the rules say of them.
func (e *Edge) Catalog() *catalog.Catalog { return e.router.Catalog }

// Router is for the requests that operators send in the fabric's own name.
func (e *Edge) Router() *route.Router { return e.router }

// Recorder takes the records of what never reaches Handle.
func (e *Edge) Recorder() *record.Recorder { return e.recorder }

// Sessions is how a transport finds and ends the session of a legacy client.
func (e *Edge) Sessions() *Sessions { return e.sessions }

// Clients is where a transport enters a client that keeps a connection, so that its idle servers stay.
func (e *Edge) Clients() *connected.Clients { return e.clients }

// Tasks lists the stored tasks.
func (e *Edge) Tasks() *tasks.Extension { return e.tasks }

// Budget counts what clients make the edge hold.
func (e *Edge) Budget() *budget.Budget { return e.budget }

// StreamCount returns how many standing streams the edge holds.
func (e *Edge) StreamCount() int { return e.streams.Registry.Len() }

// ErrDraining is the error of Ready after Drain.
var ErrDraining = errors.New("the edge is shutting down")

// Ready returns why the edge should get no new clients, or nil.
func (e *Edge) Ready() error {
	select {
	case <-e.streams.Draining:
		return ErrDraining
	default:
	}
	if !e.router.Roster.IsMoving() && !e.conn.NATS.IsConnected() {
		return errors.New("the edge is cut off from the bus")
	}
	return e.router.Roster.Problem()
}

// Drain makes Ready fail and ends the standing streams, so that their clients
// reconnect elsewhere. Requests are still served.
func (e *Edge) Drain() { e.drain() }

// Close leaves the fabric. Every call of Handle and Follow must have returned.
func (e *Edge) Close() {
	e.tasks.Close()
	e.background.stop()
}
