package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weft-mcp/weft/protocol"
)

// The frames that steer a Pipe. Gone closes it, and its data says why.
const (
	pipeOpen   State = "open"   // the data is the client's greeting
	pipeAccept State = "accept" // the data is the id of the edge's listener
	pipeAck    State = "ack"    // the frames up to Seq were read
	pipePoll   State = "poll"   // the frames up to Seq have arrived
)

// Limits of a Pipe, in ticks of one second.
const (
	pipeSilence = 6  // with no word from the other end, while this one is on the bus
	pipeStall   = 30 // with frames that the other end does not read
)

var (
	// ErrPipeClosed is in the error of a Pipe that either end has closed, or that is broken.
	ErrPipeClosed = errors.New("the connection has ended")
	// ErrNoEdge is the error of a Pipe that reached nobody.
	ErrNoEdge = fmt.Errorf("%w: no edge listens", ErrPipeClosed)
)

// Pipe is a connection between a client and an edge over the bus. Messages of any
// size arrive once and in order, also across a reconnect, and a slow reader holds
// back only its own writer. One goroutine may read while any number write.
type Pipe struct {
	conn    *Conn
	release func()
	wake    chan struct{}
	life    context.Context
	end     context.CancelCauseFunc

	mu       sync.Mutex
	peer     string // the subject of the other end
	ticker   *time.Timer
	outbox   Outbox
	due      int // the last frame that was sent before the previous poll came
	queue    []Frame
	queued   int // bytes in queue
	received int // the last frame that arrived in order
	consumed int // the last frame that Read took
	acked    int // the last frame that the other end knows to be consumed
	unacked  int // bytes between those two

	silent, offline, stalled int // ticks

	partial []byte // used only by Read
}

// newPipe returns a pipe that calls release when it has ended. Start must follow.
func (c *Conn) newPipe(release func()) *Pipe {
	p := &Pipe{conn: c, release: sync.OnceFunc(release), wake: make(chan struct{}, 1)}
	p.life, p.end = context.WithCancelCause(context.Background())
	return p
}

func (p *Pipe) start(peer string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.peer, p.ticker = peer, time.AfterFunc(time.Second, p.tick)
}

func (p *Pipe) fail(format string, args ...any) {
	p.end(fmt.Errorf("%w: %s", ErrPipeClosed, fmt.Sprintf(format, args...)))
}

// accept takes a frame from the bus. It never blocks.
func (p *Pipe) accept(frame Frame) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silent = 0
	switch frame.State {
	case "":
		if frame.Seq != p.received+1 {
			return // a repeat, or one beyond a gap that the next poll fills
		}
		p.queued += len(frame.Data) + frameOverhead
		if p.queued > 4*WindowBytes {
			p.fail("the other end ignored the window")
			return
		}
		p.received, p.queue = frame.Seq, append(p.queue, frame)
		select {
		case p.wake <- struct{}{}:
		default:
		}
	case pipeAck:
		if frame.Seq > p.outbox.acked {
			p.stalled = 0
		}
		p.outbox.Ack(frame.Seq)
		p.outbox.trim(0)
		p.flushLocked()
	case pipePoll:
		// Frames that left after the previous poll may still be on their way.
		if frame.Seq < p.due && p.outbox.Holds(frame.Seq) {
			p.outbox.Rewind(frame.Seq)
			p.flushLocked()
		}
		p.due = p.outbox.sent
	case Gone:
		p.fail("%.500s", frame.Data)
	case noResponders:
		p.end(ErrNoEdge)
	}
}

func (p *Pipe) flushLocked() {
	for frame, ok := p.outbox.Next(); ok; frame, ok = p.outbox.Next() {
		p.conn.SendFrame(p.peer, frame)
	}
}

func (p *Pipe) sendAckLocked() {
	p.acked, p.unacked = p.consumed, 0
	p.conn.SendFrame(p.peer, Frame{State: pipeAck, Seq: p.consumed})
}

// tick repeats what a lost frame may have said, and notices an end that is gone.
func (p *Pipe) tick() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn.NATS.IsConnected() {
		p.silent, p.offline = p.silent+1, 0
	} else {
		p.silent, p.offline = 0, p.offline+1
	}
	p.stalled++
	if !p.outbox.HasUnsent() {
		p.stalled = 0
	}
	switch {
	case p.life.Err() != nil:
	case p.silent > pipeSilence:
		p.fail("the other end stopped answering")
	case time.Duration(p.offline)*time.Second > maxOutage || p.conn.NATS.IsClosed():
		p.fail("the bus is out of reach")
	case p.stalled > pipeStall:
		p.fail("its messages were not read for %d s", pipeStall)
	default:
		p.sendAckLocked()
		p.conn.SendFrame(p.peer, Frame{State: pipePoll, Seq: p.received})
		p.ticker.Reset(time.Second)
	}
}

// Read returns the next message. What arrived before the pipe ended is still read.
func (p *Pipe) Read(ctx context.Context) ([]byte, error) {
	for {
		ended := context.Cause(p.life)
		frame, ok := p.take()
		switch {
		case !ok && ended != nil:
			return nil, ended
		case !ok:
			select {
			case <-p.wake:
			case <-p.life.Done():
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		case frame.More <= 0 && p.partial == nil:
			return frame.Data, nil
		case len(p.partial)+len(frame.Data) > protocol.MaxMessageSize+messageSlack:
			return nil, protocol.ErrTooLarge
		default:
			p.partial = frame.appendTo(p.partial)
			if frame.More <= 0 {
				message := p.partial
				p.partial = nil
				return message, nil
			}
		}
	}
}

// messageSlack is room for what an edge adds to a worker's response of the largest size.
const messageSlack = 1 << 20

func (p *Pipe) take() (Frame, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		return Frame{}, false
	}
	frame := p.queue[0]
	p.queue[0], p.queue = Frame{}, p.queue[1:]
	cost := len(frame.Data) + frameOverhead
	p.queued, p.unacked, p.consumed = p.queued-cost, p.unacked+cost, frame.Seq
	if p.consumed-p.acked >= windowFrames/4 || p.unacked >= WindowBytes/4 {
		p.sendAckLocked()
	}
	return frame, true
}

// Write takes ownership of a message that is not empty. It waits while the reader is far behind.
func (p *Pipe) Write(ctx context.Context, message []byte) error {
	if err := p.lockUnless(ctx, p.outbox.IsFull); err != nil {
		return err
	}
	defer p.mu.Unlock()
	p.outbox.Add(message, p.conn.ChunkSize(), 0)
	p.flushLocked()
	return nil
}

// Flush waits until every message has left.
func (p *Pipe) Flush(ctx context.Context) error {
	err := p.lockUnless(ctx, p.outbox.HasUnsent)
	if err == nil {
		p.mu.Unlock()
	}
	return err
}

// lockUnless waits until the outbox is no longer busy. Unless it fails, it returns with the lock held.
func (p *Pipe) lockUnless(ctx context.Context, busy func() bool) error {
	for p.life.Err() == nil {
		p.mu.Lock()
		if !busy() {
			return nil
		}
		progress := p.outbox.OnProgress()
		p.mu.Unlock()
		select {
		case <-progress:
		case <-p.life.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return context.Cause(p.life)
}

// Ended reports whether the pipe is closed or broken.
func (p *Pipe) Ended() bool { return p.life.Err() != nil }

// Close ends the pipe, and tells the other end why. Messages that have not left are dropped.
func (p *Pipe) Close(why string) {
	p.fail("%s", why)
	p.mu.Lock()
	if p.ticker != nil {
		p.ticker.Stop()
		p.ticker = nil
		p.conn.SendFrame(p.peer, Frame{State: Gone, Data: []byte(why)})
	}
	p.mu.Unlock()
	p.release()
}
