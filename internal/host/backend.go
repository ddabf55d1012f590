// Package host is the worker's side of the bus. It serves one Backend as one
// instance of a service: beats, admission, frames, questions and drain.
//
// A call arrives in receive.go and enters the callTable. It is parsed in run.go, waits for room in admit.go,
// and reaches the backend in methods.go. What it sends back leaves through frames.go, paced by the edge's
// controls (controls.go). A call that waits for its client's next request is in the Parking meanwhile.
package host

import (
	"context"
	"errors"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

// Backend is an MCP server, or a wrapper around one. Its methods are called concurrently.
type Backend interface {
	// Run starts the backend, and reports what happens outside calls. It returns
	// when ctx ends and all that it started has stopped; the host ends ctx after
	// the last call. An error before then ends the instance.
	Run(ctx context.Context, events Events) error

	// Describe returns the server's lists: for everyone if caller is nil, and else,
	// if that manifest said PerCaller, for the caller. The host calls it at the
	// start, after each change, and again after an error, whose text it publishes.
	Describe(ctx context.Context, caller *bus.Caller) (*bus.Manifest, error)

	// Call returns the server's response to a request, whatever its id, or nil for
	// a notification. Ctx ends when the call is cancelled. An error becomes the
	// response as protocol.Message.Fail says, except for ErrNotStarted.
	Call(ctx context.Context, call *Call) (*protocol.Message, error)
}

// ErrNotStarted in the error of Backend.Call promises that the server never saw
// the request. The edge then tries another instance, or this one again.
var ErrNotStarted = errors.New("the call was not started")

// ErrWrongEra from Backend.Call, or from Describe for a caller, says that the server
// does not speak the caller's era and has seen nothing. Package revisions then translates.
var ErrWrongEra = errors.New("the server does not speak the caller's revision of MCP")

// Call is one request on its way to a backend. A wrapper passes on an edited copy.
type Call struct {
	// Ref names the call, with step 0. A requestState that is a Ref leads the
	// client's retry to this instance.
	Ref     bus.Ref
	Caller  *bus.Caller
	Request *protocol.Message
	Client  Client
	// Fabric is for code in this process alone, never for a hosted server. It is nil in a probe.
	Fabric Fabric
	// Parking takes a call that must outlive this request. It is nil in a probe.
	Parking *Parking
}

// Client is the way back to whoever made a call. It is safe for concurrent use.
type Client interface {
	// Notify sends a notification. It drops log lines that the caller did not ask
	// for, and gives progress the caller's own token. If the client has fallen far
	// behind, it waits until ctx ends and then drops the notification.
	Notify(ctx context.Context, notification *protocol.Message) error

	// Ask sends a request to a legacy client and returns its response, whatever
	// the ids. When ctx ends, the question is withdrawn.
	Ask(ctx context.Context, question *protocol.Message) (*protocol.Message, error)
}

// NewProbe returns a call for what a backend asks a server on a caller's behalf,
// such as its lists. No client is waiting on it.
func NewProbe(caller *bus.Caller) *Call { return &Call{Caller: caller, Client: nobody{}} }

type nobody struct{}

func (nobody) Notify(context.Context, *protocol.Message) error { return nil }

func (nobody) Ask(context.Context, *protocol.Message) (*protocol.Message, error) {
	return nil, errors.New("no client is waiting on this request")
}

// Events is what passes between a backend and its host outside calls. Only AwaitSessionEnd blocks.
type Events interface {
	// Changed makes the host describe the backend again. Clients hear of the given
	// kinds even if nothing differs, and of any list that does differ.
	Changed(kinds ...protocol.Kind)

	// Notify sends a notification to the open streams of one session or user. A
	// list_changed also makes edges drop the lists that they keep for them.
	Notify(audience bus.Audience, notification *protocol.Message)

	// AwaitSessionEnd returns true once a client's session has ended and none of its calls runs here, or false
	// when ctx ends. It misses a session that ends before it is called, expires, or ends while the bus is away.
	AwaitSessionEnd(ctx context.Context, session string) bool
}

// NoEvents is the Events of a backend that is only being tried, and is not on the bus.
type NoEvents struct{}

// Changed implements Events.
func (NoEvents) Changed(...protocol.Kind) {}

// Notify implements Events.
func (NoEvents) Notify(bus.Audience, *protocol.Message) {}

// AwaitSessionEnd implements Events.
func (NoEvents) AwaitSessionEnd(ctx context.Context, _ string) bool {
	<-ctx.Done()
	return false
}

// Reporter is a Backend that tells operators how it is doing. Report must be quick.
type Reporter interface{ Report() Report }

// Report is the part of a bus.Beat that only those who run the backend know.
type Report struct {
	Degraded, Unapplied string
	Pool                bus.PoolUsage
}
