package duplex

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/protocol"
)

const (
	reopenAfter = time.Second
	// endPatience is how long a connection that has closed waits for the store. A session that stays idles out.
	endPatience = 2 * time.Second
)

// session is a legacy client's, with the standing stream that follows it. It implements call.Sink.
type session struct {
	call.Discard
	id, revision string
	first        call.Caller // who began it

	out       *outgoing
	ctx       context.Context
	stop      context.CancelFunc
	following sync.WaitGroup
	// opened says that the stream misses nothing from now on.
	opened      func()
	lastEventID string
}

func (s *session) Send(eventID string, message *protocol.Message) error {
	s.lastEventID = cmp.Or(eventID, s.lastEventID)
	if message == nil {
		s.opened()
		return nil
	}
	return s.out.offer(s.ctx, message)
}

// attach returns the caller of one message. A nil session is a modern client's.
func (c *connection) attach(ctx context.Context, s *session) (*call.Caller, error) {
	caller := c.newCaller()
	if s == nil {
		return caller, nil
	}
	return caller, c.edge.Sessions().Attach(ctx, caller, s.id)
}

// initialize begins a session, in place of any earlier one.
func (c *connection) initialize(r *request, respond responder) {
	caller := c.newCaller()
	response := c.edge.Handle(r.ctx, caller, r.message, r)
	if caller.Session == nil {
		respond(response, nil)
		return
	}
	c.endSession()
	respond(response, nil)

	opened := make(chan struct{})
	s := &session{
		id: caller.Session.ID, revision: caller.Session.Revision, first: *caller,
		out: c.out, opened: sync.OnceFunc(func() { close(opened) }),
	}
	s.ctx, s.stop = context.WithCancel(c.life)
	c.session = s
	s.following.Go(func() { c.follow(s) })
	<-opened
}

// follow opens the standing stream again whenever it ends, as a client of Streamable HTTP would.
func (c *connection) follow(s *session) {
	wasRefused := false
	for {
		caller, err := c.attach(s.ctx, s)
		if err == nil {
			_, err = c.edge.Follow(s.ctx, caller, s.lastEventID, s)
		}
		s.opened()
		if err != nil && protocol.AsError(err).Code == protocol.CodeNoSession {
			c.end(err)
		} else if err != nil && !wasRefused && s.ctx.Err() == nil {
			c.edge.Recorder().Reject(caller, nil, err) // One record will do for the retries too.
		}
		wasRefused = err != nil
		if !pause.For(s.ctx, reopenAfter) {
			return
		}
	}
}

func (c *connection) endSession() {
	s := c.session
	if s == nil {
		return
	}
	s.stop()
	s.following.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.life), endPatience)
	defer cancel()
	_ = c.edge.Sessions().End(ctx, &s.first)
}
