package call

import (
	"errors"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

// Sink takes what a client gets before its response. The edge calls it from one
// goroutine at a time, and never after Handle or Follow has returned.
type Sink interface {
	// Send passes on a notification or a question. With a nil message it says that
	// more will come later; eventID, if not empty, is where to resume from.
	// If it fails for a question with ErrCannotStream or Declined, the server is told, so that the call does not hang.
	Send(eventID string, message *protocol.Message) error
	// Idle is called every few seconds, so that the transport can keep the connection alive.
	Idle()
	// Burst says that messages are about to come back to back or, with false, that they have.
	Burst(on bool)
	// Keep takes over the room that was reserved for a large response, in place of any earlier. The lease may be nil.
	// The sink releases it once its client has read the response.
	Keep(*share.Lease)
}

// ErrCannotStream is how Sink.Send says that the client will never see the message.
var ErrCannotStream = errors.New("the client accepts only a plain JSON response, or has left too much unread")

// Declined is how Sink.Send says that a question must not be asked. The server gets Err as its answer.
type Declined struct{ Err error }

func (d Declined) Error() string { return d.Err.Error() }

// ErrDetached is the cause to end the context of Handle or Follow with that leaves
// a resumable call running, so that its client can go on at another edge.
var ErrDetached = bus.ErrDetached

// Discard is the Sink of a call whose response is all that matters. Another Sink embeds it for the methods that it does not need.
type Discard struct{}

// Send implements Sink.
func (Discard) Send(string, *protocol.Message) error { return ErrCannotStream }

// Idle implements Sink.
func (Discard) Idle() {}

// Burst implements Sink.
func (Discard) Burst(bool) {}

// Keep implements Sink.
func (Discard) Keep(lease *share.Lease) { lease.Release() }
