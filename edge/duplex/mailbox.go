package duplex

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

// postPatience is how long a post may take to reach its connection.
const postPatience = 30 * time.Second

var errNoMailbox = protocol.Errorf(protocol.CodeNoSession, "the stream of this session has ended or never began; open a new one with GET")

// Mailbox is the reading half of an HTTP+SSE client's Link. Its messages come as
// posts, which may reach any edge.
type Mailbox struct {
	// Address leads any edge here. It is as secret as a session's id.
	Address string

	hub    *Hub
	user   string
	posts  chan []byte
	closed chan struct{}
}

// OpenMailbox returns a mailbox that only the user can post to. Remove must follow.
func (h *Hub) OpenMailbox(user string) *Mailbox {
	m := &Mailbox{Address: h.listener.ID + "." + rand.Text(), hub: h, user: user, posts: make(chan []byte), closed: make(chan struct{})}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mailboxes[m.Address] = m
	return m
}

// Remove makes every further post fail.
func (m *Mailbox) Remove() {
	m.hub.mu.Lock()
	defer m.hub.mu.Unlock()
	delete(m.hub.mailboxes, m.Address)
	close(m.closed)
}

// Read is Link.Read.
func (m *Mailbox) Read(ctx context.Context) ([]byte, error) {
	select {
	case message := <-m.posts:
		return message, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Post returns when the mailbox's connection has the message, so that a client's posts keep their order.
func (h *Hub) Post(ctx context.Context, address, user string, message []byte) error {
	listener, _, _ := strings.Cut(address, ".")
	if !bus.IsListener(listener) || len(address) > 128 {
		return errNoMailbox
	}
	ctx, cancel := context.WithTimeout(ctx, postPatience)
	defer cancel()
	if listener == h.listener.ID {
		return h.postHere(ctx, address, user, message)
	}
	pipe, err := h.conn.DialPipe(ctx, bus.EdgeClient, listener, bus.Greeting{Mailbox: address, User: user})
	if err == nil {
		defer pipe.Close("the post is over")
		if err = pipe.Write(ctx, message); err == nil {
			err = pipe.ReadVerdict(ctx)
		}
	}
	if _, isVerdict := errors.AsType[*protocol.Error](err); isVerdict || err == nil {
		return err
	}
	if errors.Is(err, bus.ErrNoEdge) {
		return errNoMailbox
	}
	return protocol.Failuref(protocol.OutcomeUnknown, "the edge that holds this session's stream did not confirm the message: %v", err)
}

func (h *Hub) postHere(ctx context.Context, address, user string, message []byte) error {
	h.mu.Lock()
	m := h.mailboxes[address]
	h.mu.Unlock()
	if m == nil || m.user != user {
		return errNoMailbox
	}
	select {
	case m.posts <- message:
		return nil
	case <-m.closed:
		return errNoMailbox
	case <-ctx.Done():
		return protocol.Failuref(protocol.Overloaded, "this session takes no messages just now; check that its stream is being read")
	}
}

// takePost is the other end of Post.
func (h *Hub) takePost(ctx context.Context, greeting bus.Greeting, pipe *bus.Pipe) {
	defer pipe.Close("the post is over")
	waiting, cancel := context.WithTimeout(ctx, postPatience)
	defer cancel()
	if message, err := pipe.Read(waiting); err == nil {
		pipe.WriteVerdict(ctx, h.postHere(waiting, greeting.Mailbox, greeting.User, message))
	}
}
