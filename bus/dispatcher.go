package bus

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

// Errors of a call that may have run.
var (
	ErrLost = errors.New("the worker stopped answering")
	ErrGone = errors.New("the worker no longer holds the call")
)

// Refusal is the error of a call that provably never started.
type Refusal struct{ Reason protocol.Reason }

func (r Refusal) Error() string { return "the worker refused the call: " + string(r.Reason) }

// Failure returns the refusal as an error with its reason.
func (r Refusal) Failure() error { return protocol.Failuref(r.Reason, "%v", r) }

const (
	tickInterval = 100 * time.Millisecond
	// maxOutage is how long a running call waits for this edge to get back on the bus.
	maxOutage = 30 * time.Second
	doneBatch = 128
	// maxCalls does not count watches. Each user has a share.
	maxCalls = 100_000
)

// Request is one call, as the edge hands it to the bus.
type Request struct {
	Caller  *Caller
	Message *protocol.Message
	// Lease is how long the call may outlive this edge.
	Lease time.Duration
	// Resumable says that the client can come back for the frames with an event id.
	Resumable bool
	// Label, of up to 40 characters that can be in a subject, ends the call's id. An edge that resumes the call reads it with LabelOf.
	Label string
	// Claim, if set, lets the call become a task's.
	Claim *Claim
}

// LabelOf returns the Request.Label in the id of a call that has no Claim.
func LabelOf(call string) string { return call[min(len(call), idLength):] }

// Receiver takes what precedes a call's response, on the goroutine that made the
// call. While it blocks, the worker is held back.
type Receiver interface {
	// Receive takes a notification or a question, each once and in order. A nil
	// message says that the call has started and will take a while.
	Receive(at Ref, message *protocol.Message)
	// Idle is called about once a second while the call lasts.
	Idle()
	// Burst says that messages are about to come back to back or, with false, that they have.
	Burst(on bool)
}

// Reserver is a Receiver that is asked before a message of several frames is put together.
// While Reserve blocks, the rest of the message stays at the worker. An error ends the call.
type Reserver interface{ Reserve(size int) error }

// Discard is the Receiver that wants only the response.
type Discard struct{}

// Receive implements Receiver.
func (Discard) Receive(Ref, *protocol.Message) {}

// Idle implements Receiver.
func (Discard) Idle() {}

// Burst implements Receiver.
func (Discard) Burst(bool) {}

// Dispatcher is an edge's side of all its calls.
type Dispatcher struct {
	conn        *Conn
	edge        string
	replies     *nats.Subscription
	unsubscribe func()
	// Watches counts the calls of MethodWatch, by user.
	Watches share.Counter[string]
	// gaps grows whenever replies to this edge may have been lost.
	gaps atomic.Uint64

	mu        sync.Mutex
	exchanges map[string]*exchange  // by the last token of the reply subject
	calls     share.Counter[string] // the exchanges that are not watches, by user
	done      map[*Target][]string  // calls to report with OpDone
}

// NewDispatcher subscribes to the replies for an edge. Run releases the subscription.
func NewDispatcher(conn *Conn, edge string) (*Dispatcher, error) {
	d := &Dispatcher{conn: conn, edge: edge, exchanges: map[string]*exchange{}, done: map[*Target][]string{}}
	var err error
	d.replies, d.unsubscribe, err = conn.subscribe(conn.reply("*", edge, "*"), "", d.route)
	return d, err
}

// Run keeps leases alive and recovers lost frames, until ctx ends.
func (d *Dispatcher) Run(ctx context.Context) {
	defer d.unsubscribe()
	defer d.flushDone()
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	connectedAt := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			if d.conn.NATS.IsConnected() {
				connectedAt = now
			}
			dropped, _ := d.replies.Dropped() // It fails only on a closed connection.
			d.gaps.Store(d.conn.NATS.Stats().Reconnects + uint64(max(dropped, 0)))
			d.flushDone()
			for _, x := range d.aged() {
				x.tick(now.Sub(connectedAt) > maxOutage)
			}
		}
	}
}

// aged ends the exchanges whose instance is lost, and returns those that have completed another second.
func (d *Dispatcher) aged() []*exchange {
	d.mu.Lock()
	defer d.mu.Unlock()
	var due []*exchange
	for _, x := range d.exchanges {
		// Frames may trail the loss of their instance, so they get a whole tick.
		if x.to.lost.Load() {
			x.lostTicks++
			if x.lostTicks == 2 {
				x.lose()
			}
		}
		x.ticks++
		if x.ticks%int(time.Second/tickInterval) == 0 {
			due = append(due, x)
		}
	}
	return due
}

func (d *Dispatcher) route(msg *nats.Msg) {
	d.mu.Lock()
	x := d.exchanges[msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:]]
	d.mu.Unlock()
	// The whole subject must match, so that one service cannot answer for another.
	if x != nil && x.reply == msg.Subject {
		for frame := range readFrame(msg).unpack {
			x.accept(frame)
		}
	}
}

// Call sends a request to one instance, once, and returns its response. It fails
// with a Refusal only if the request never started. When ctx ends, it cancels the call.
func (d *Dispatcher) Call(ctx context.Context, to *Target, request Request, receiver Receiver) (*protocol.Message, error) {
	isWatch := request.Message.Method == MethodWatch
	if isWatch {
		if !d.Watches.Take(request.Caller.User, 1, WatchLimit(request.Caller.User)) {
			return nil, Refusal{protocol.Overloaded}
		}
		defer d.Watches.Release(request.Caller.User, 1)
	}
	id := NewID()
	x := d.newExchange(to, id+request.Label, id, request.Lease)
	if request.Claim != nil {
		request.Claim.attach(x)
	}
	header := Header{Call: x.call, Beat: x.beat, Lease: x.lease, Hold: x.claim.holdSeconds(), Resumable: request.Resumable, Caller: *request.Caller}
	if deadline, ok := ctx.Deadline(); ok {
		header.Timeout = max(1, time.Until(deadline).Milliseconds())
	}
	x.user, x.isWatch = request.Caller.User, isWatch
	if !isWatch {
		defer to.end(to.begin())
	}
	return x.run(ctx, receiver, func() error { return x.sendRequest(&header, request.Message) })
}

// Resume takes over a call from whichever edge had it, after the step in from.
// It fails with ErrGone unless the worker holds the call for that owner.
func (d *Dispatcher) Resume(ctx context.Context, to *Target, from Ref, owner Audience, receiver Receiver) (*protocol.Message, error) {
	x := d.newExchange(to, from.Call, NewID(), 0)
	x.received, x.consumed, x.resuming, x.resumes = from.Step, from.Step, &owner, true
	response, err := x.run(ctx, receiver, func() error { x.poll(); return nil })
	if _, refused := errors.AsType[Refusal](err); refused {
		err = ErrGone
	}
	return response, err
}

func (d *Dispatcher) register(x *exchange) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if x.resuming != nil {
		x.user = x.resuming.User
	}
	if !x.isWatch && !d.calls.Take(x.user, 1, share.Fair(x.user, maxCalls)) {
		return false
	}
	d.exchanges[x.token] = x
	return true
}

// release forgets an exchange. If it was answered, the worker is told with the next batch.
func (d *Dispatcher) release(x *exchange, answered bool) {
	var batch []string
	d.mu.Lock()
	if !x.isWatch && d.exchanges[x.token] == x {
		d.calls.Release(x.user, 1)
	}
	delete(d.exchanges, x.token)
	if answered && x.to.Control {
		d.done[x.to] = append(d.done[x.to], x.call)
		if len(d.done[x.to]) >= doneBatch {
			batch = d.done[x.to]
			delete(d.done, x.to)
		}
	}
	d.mu.Unlock()
	if batch != nil {
		d.control(x.to, "", Control{Op: OpDone, Calls: batch}, nil)
	}
}

func (d *Dispatcher) flushDone() {
	d.mu.Lock()
	done := d.done
	d.done = map[*Target][]string{}
	d.mu.Unlock()
	for to, calls := range done {
		d.control(to, "", Control{Op: OpDone, Calls: calls}, nil)
	}
}

// control does not report failure: polls and leases make up for any lost Control.
func (d *Dispatcher) control(to *Target, reply string, control Control, body []byte) {
	if to.Control {
		_ = d.conn.NATS.PublishMsg(&nats.Msg{Subject: to.controlSubject, Reply: reply, Data: append(AppendHead(nil, &control), body...)})
	}
}
