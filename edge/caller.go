package edge

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/policy"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/sessions"
)

// Endpoint selects what a client sees. The zero Endpoint merges every service.
type Endpoint struct {
	// Service, if set, is the one service that the endpoint shows, exactly as it is.
	Service string
	// View, if set in place of Service, is the name of a configured selection.
	View string
	// Compress, if set, overrules the view's. Handle refuses an unknown level, and any with Service.
	Compress policy.Compression
}

// String identifies the endpoint in a session's record.
func (p Endpoint) String() string {
	if p.Service != "" {
		return "/services/" + p.Service
	}
	if p.View != "" {
		return "/views/" + p.View
	}
	return "/"
}

// Caller is the sender of one message. A transport makes a new one for each.
type Caller struct {
	Identity *policy.Identity
	Endpoint Endpoint
	// Session is a legacy client's, from Edge.Attach. A successful initialize sets it.
	Session *sessions.Session
	// Header is the HTTP request's, where tool arguments must agree with it.
	Header http.Header
	// Resumable says that the transport passes event ids on, and takes them back with Follow.
	Resumable bool

	client  protocol.Client
	subject subject
	// chain names the calls that an inner call is nested in, outermost first.
	chain []string
}

// Sink takes what a client gets before its response. Handle and Follow call it
// from one goroutine at a time, and never after they return.
// One that gains from writing several messages at once also implements bus.Burster.
type Sink interface {
	// Send passes on a notification or a question. With a nil message it says that
	// more will come later; eventID, if not empty, is where to resume from.
	Send(eventID string, message *protocol.Message) error
	// Idle is called every few seconds, so that the transport can keep the connection alive.
	Idle()
}

// ErrCannotStream is how Sink.Send says that the client will never see the
// message. The edge then declines a question for it, so the call does not hang.
var ErrCannotStream = errors.New("the client accepts only a plain JSON response")

// ErrDetached is the cause to end the context of Handle or Follow with that leaves
// a resumable call running, so that its client can go on at another edge.
var ErrDetached = bus.ErrDetached

// noSink is the Sink of the edge's own calls.
type noSink struct{}

func (noSink) Send(string, *protocol.Message) error { return ErrCannotStream }
func (noSink) Idle()                                {}

var errSessionEnded = protocol.Errorf(protocol.CodeNoSession, "this session has ended or never began; send initialize to start a new one")

// errOthersSession reads like errSessionEnded to the client. Only the record tells them apart.
var errOthersSession = fmt.Errorf("%w", errSessionEnded)

// Attach sets the caller's session. It fails with protocol.CodeNoSession if the
// session certainly is not this caller's, and as unavailable if the store cannot say.
func (e *Edge) Attach(ctx context.Context, caller *Caller, sessionID string) error {
	session, err := e.sessions.Get(ctx, sessionID)
	if err != nil {
		return storeFailure(err)
	}
	if session.User != caller.Identity.User {
		return errOthersSession
	}
	if session.Endpoint != caller.Endpoint.String() {
		return errSessionEnded
	}
	caller.Session, caller.client = session, session.Client
	return nil
}

// EndSession ends the caller's session on every edge, with its calls and streams.
func (e *Edge) EndSession(ctx context.Context, caller *Caller) error {
	if err := e.sessions.End(ctx, caller.Session.ID); err != nil {
		return storeFailure(err)
	}
	e.cancel(caller.Session.ID, nil)
	return nil
}

func storeFailure(err error) error {
	if _, isCoded := errors.AsType[*protocol.Error](err); isCoded || err == nil {
		return err
	}
	if errors.Is(err, sessions.ErrEnded) {
		return errSessionEnded
	}
	return protocol.Failuref(protocol.Unavailable, "the request needs the session store, and %v; try again shortly", err)
}

func (c *Caller) audience() bus.Audience {
	if c.Session == nil {
		return bus.Audience{User: c.Identity.User}
	}
	return bus.Audience{User: c.Identity.User, Session: c.Session.ID}
}

func (c *Caller) onBus() bus.Caller {
	onBus := bus.Caller{Audience: c.audience(), Roles: c.Identity.Roles, Scopes: c.Identity.Scopes, Client: c.client}
	if !c.Identity.Expires.IsZero() {
		onBus.Expires = c.Identity.Expires.Unix()
	}
	return onBus
}

func (c *Caller) era() protocol.Era { return c.client.Era() }
