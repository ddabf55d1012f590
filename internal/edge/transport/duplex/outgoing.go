package duplex

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/weft-mcp/weft/internal/edge/budget"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const (
	pingInterval = 10 * time.Second
	queueLength  = 64
	// maxWrite is the size at which no more messages join one write.
	maxWrite = 256 << 10
	// A client that has maxBacklog waiting must finish each write within backlogPatience.
	maxBacklog      = 128 << 20
	backlogPatience = 2 * time.Second
)

var errTooSlow = protocol.Failuref(protocol.Overloaded, "the client left more than %d MiB unread", maxBacklog>>20)

// outgoing is the way to one client. A sender waits while the queue is full, which
// holds back that sender's worker and nobody else.
type outgoing struct {
	life context.Context
	end  context.CancelCauseFunc

	budget *budget.Budget
	user   string

	queue   chan queued
	backlog atomic.Int64              // bytes in the queue, being written, and with senders that wait
	writing atomic.Pointer[time.Time] // since when, or nil
	closing chan struct{}
	closed  chan struct{}
}

// queued is a message with its room in the edge's budget, which may be nil.
type queued struct {
	data  []byte
	lease *share.Lease
	parts []*share.Lease // of the responses in a batch
}

func newOutgoing(life context.Context, end context.CancelCauseFunc, b *budget.Budget, user string) *outgoing {
	return &outgoing{
		life: life, end: end, budget: b, user: user,
		queue: make(chan queued, queueLength), closing: make(chan struct{}), closed: make(chan struct{}),
	}
}

// send queues a message, and takes over its lease. Ctx must end with the connection.
func (o *outgoing) send(ctx context.Context, message queued) error {
	o.backlog.Add(int64(len(message.data)))
	o.checkBacklog()
	select {
	case o.queue <- message:
		return nil
	case <-ctx.Done():
		o.forget(message)
		return context.Cause(ctx)
	}
}

// offer is send for a notification or a question, which is refused while its user has no room for it.
func (o *outgoing) offer(ctx context.Context, message *protocol.Message) error {
	lease, ok := o.budget.HoldResult(o.user, message)
	if !ok {
		return call.ErrCannotStream
	}
	return o.send(ctx, queued{data: message.Append(nil), lease: lease})
}

func (o *outgoing) forget(message queued) {
	o.backlog.Add(-int64(len(message.data)))
	message.lease.Release()
	for _, lease := range message.parts {
		lease.Release()
	}
}

// discard forgets what was never written. Nobody may send any more.
func (o *outgoing) discard() {
	for len(o.queue) > 0 {
		o.forget(<-o.queue)
	}
}

func (o *outgoing) checkBacklog() {
	if since := o.writing.Load(); since != nil && o.backlog.Load() > maxBacklog && time.Since(*since) > backlogPatience {
		o.end(errTooSlow)
	}
}

// writeTo runs until close or the end of the connection.
func (o *outgoing) writeTo(link Link) {
	defer close(o.closed)
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	var err error
	for err == nil {
		select {
		case first := <-o.queue:
			err = o.write(link, first)
		case <-ticker.C:
			o.writing.Store(new(time.Now()))
			err = link.Ping(o.life)
		case <-o.closing:
			if len(o.queue) == 0 {
				return
			}
		case <-o.life.Done():
			return
		}
		o.writing.Store(nil)
	}
	o.end(err)
}

// write takes along what else is queued, so that many small messages cost one system call.
func (o *outgoing) write(link Link, first queued) error {
	taken := append(make([]queued, 0, queueLength), first)
	messages, size := [][]byte{first.data}, len(first.data)
	for size < maxWrite && len(o.queue) > 0 {
		next := <-o.queue
		taken, messages, size = append(taken, next), append(messages, next.data), size+len(next.data)
	}
	o.writing.Store(new(time.Now()))
	err := link.Write(o.life, messages)
	for _, message := range taken {
		o.forget(message)
	}
	return err
}

// close waits until the queue is written, or the connection has ended.
func (o *outgoing) close() {
	close(o.closing)
	<-o.closed
}
