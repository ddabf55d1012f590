package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/weft-mcp/weft/protocol"
)

const (
	// maxQueued bounds what a worker that ignores the window can make an edge hold.
	maxQueued     = 16 << 20
	frameOverhead = 64
)

// exchange is the edge's side of one call: it puts the frames in order, joins
// chunks, and acknowledges what the receiver has taken.
type exchange struct {
	dispatcher      *Dispatcher
	to              *Target
	call            string
	token           string
	reply           string
	beat            int64
	lease           int // seconds
	wake            chan struct{}
	claim           *Claim // or nil
	adopts, resumes bool   // how it took the call over from another edge, if it did

	ticks, lostTicks int // guarded by the dispatcher's lock
	isWatch          bool
	user             string

	mu        sync.Mutex
	queue     []Frame
	queued    int       // bytes in queue
	received  int       // the last frame that arrived in order
	consumed  int       // the last frame that was passed on
	resuming  *Audience // set until the worker confirms a resume
	arrived   bool      // the worker has the call
	seconds   int
	idle      bool
	failure   error
	replyLoss replyLossTimer

	// Only the goroutine in run uses the rest.
	upload                     []byte
	partial                    []byte
	unackedFrames, unackedSize int
	announced                  bool
}

func (d *Dispatcher) newExchange(to *Target, call, token string, lease time.Duration) *exchange {
	return &exchange{
		dispatcher: d, to: to, call: call, token: token, reply: d.conn.reply(to.Service, d.edge, token),
		beat: to.Clock.Load(), lease: int(lease / time.Second), wake: make(chan struct{}, 1), replyLoss: replyLossTimer{gaps: d.gapsWith(to)},
	}
}

var sendBuffers = sync.Pool{New: func() any { return new([]byte) }}

// sendRequest publishes the call: whole if it fits, or else a header that makes
// the worker ask for the request chunk by chunk.
func (x *exchange) sendRequest(header *Header, request *protocol.Message) error {
	conn := x.dispatcher.conn
	if size := request.Size(); size > protocol.MaxMessageSize {
		return Refusal{protocol.TooLarge}
	} else if x.to.Control && size > conn.ChunkSize() {
		x.upload, header.Size = request.Append(nil), size
	}
	buffer := sendBuffers.Get().(*[]byte)
	defer sendBuffers.Put(buffer)
	*buffer = AppendHead((*buffer)[:0], header)
	if x.upload == nil {
		*buffer = request.Append(*buffer)
	}
	switch err := conn.NATS.PublishRequest(x.to.callSubject, x.reply, *buffer); {
	case errors.Is(err, nats.ErrMaxPayload):
		return Refusal{protocol.TooLarge}
	case errors.Is(err, nats.ErrReconnectBufExceeded), errors.Is(err, nats.ErrConnectionClosed):
		return Refusal{protocol.Unavailable}
	}
	// After any other error the call may have left. A poll will find out.
	return nil
}

func (x *exchange) run(ctx context.Context, receiver Receiver, start func() error) (response *protocol.Message, err error) {
	defer func() { x.dispatcher.release(x, !x.claim.detach() && response != nil) }()
	if !x.dispatcher.register(x) {
		if x.adopts {
			return nil, ErrLost
		}
		return nil, Refusal{protocol.Overloaded}
	}
	if err := start(); err != nil {
		return nil, err
	}
	for response == nil && err == nil {
		select {
		case <-x.wake:
			response, err = x.consume(receiver)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil && !errors.Is(err, ErrGone) && !errors.Is(err, ErrDetached) && !x.claim.detach() {
		x.control(Control{Op: OpCancel}, nil)
	}
	return response, err
}

// ErrDetached is the cause to end a call's context with that leaves the call
// running at its worker, where another edge can resume it.
var ErrDetached = errors.New("this edge let go of the call")

// lose ends a call whose instance is gone, once the frames that have arrived are taken.
func (x *exchange) lose() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.failure = ErrLost
	if x.to.settled && !x.arrived {
		x.failure = Refusal{protocol.Unavailable}
	}
	x.signal()
}

// accept queues a frame from the bus. It never blocks.
func (x *exchange) accept(frame Frame) {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case frame.State == noResponders:
		// It proves something only about the call itself, not about a later poll.
		if x.to.Control && x.seconds > 0 || x.arrived || x.resuming != nil {
			return
		}
		frame = Frame{State: Refused}
	case frame.State == Refused || frame.State == Gone:
	case frame.State != "":
		x.arrived, x.resuming = true, nil
	case frame.Seq != 0 && frame.Seq != x.received+1:
		return // a repeat, or one beyond a gap that the next poll fills
	default:
		x.received++
		x.arrived, x.resuming, frame.Seq = true, nil, x.received
	}
	x.replyLoss.onFrame()
	if x.queued > maxQueued {
		x.failure = errors.New("the worker sent more than the client could take")
	} else {
		x.queue, x.queued = append(x.queue, frame), x.queued+len(frame.Data)+frameOverhead
	}
	x.signal()
}

func (x *exchange) signal() {
	select {
	case x.wake <- struct{}{}:
	default:
	}
}

// tick runs once a second. It polls from here, not from run, so that a slow
// client does not cost the call its lease.
func (x *exchange) tick(cutOff bool) {
	x.mu.Lock()
	x.seconds++
	x.idle = true
	if cutOff && !x.claim.IsHeld() {
		x.failure = fmt.Errorf("this edge has been cut off from the bus for %v", maxOutage)
	}
	// A watch that has begun waits for no reply.
	if awaitsReply := !x.isWatch || !x.arrived; !x.to.Control && awaitsReply && x.replyLoss.tick(x.dispatcher.gapsWith(x.to)) {
		x.failure = errReplyLost
	}
	// After its first seconds, a long call polls only as often as its lease needs.
	due := x.seconds <= 10 || x.seconds%min(max(x.lease/5, 1), 3) == 0
	x.signal()
	x.mu.Unlock()
	if due {
		x.poll()
	}
}

func (x *exchange) poll() {
	x.mu.Lock()
	control := Control{Op: OpPoll, Have: x.received, Ack: x.consumed, Owner: x.resuming, Hold: x.claim.holdSeconds()}
	switch {
	case x.resuming != nil && x.adopts:
		control.Op, control.Beat = OpAdopt, x.beat
	case x.resuming != nil:
		control.Op = OpResume
	case !x.arrived:
		control.Beat = x.beat
	}
	x.mu.Unlock()
	x.control(control, nil)
}

func (x *exchange) control(control Control, body []byte) {
	control.Call = x.call
	x.dispatcher.control(x.to, x.reply, control, body)
}

// consume passes on what is queued. It returns the response once that is among it.
func (x *exchange) consume(receiver Receiver) (*protocol.Message, error) {
	x.mu.Lock()
	frames, idle, failure := x.queue, x.idle, x.failure
	x.queue, x.queued, x.idle = nil, 0, false
	x.mu.Unlock()
	if len(frames) > 1 {
		receiver.Burst(true)
		defer receiver.Burst(false)
	}
	for _, frame := range frames {
		if response, err := x.take(frame, receiver); response != nil || err != nil {
			return response, err
		}
	}
	if idle {
		receiver.Idle()
	}
	return nil, failure
}

func (x *exchange) take(frame Frame, receiver Receiver) (*protocol.Message, error) {
	switch frame.State {
	case "":
		return x.takeData(frame, receiver)
	case Refused:
		if reason := protocol.Reason(frame.Data); reason == protocol.Overloaded || reason == protocol.TooLarge {
			return nil, Refusal{reason}
		}
		return nil, Refusal{protocol.Unavailable}
	case Gone:
		return nil, ErrGone
	case Receiving:
		if offset := frame.Seq; offset >= 0 && offset < len(x.upload) {
			end := min(len(x.upload), offset+x.dispatcher.conn.ChunkSize())
			x.control(Control{Op: OpChunk, Have: offset, Beat: x.to.Clock.Load()}, x.upload[offset:end])
		}
	case Running:
		x.upload = nil
		if !x.announced && x.partial == nil {
			x.announced = true
			receiver.Receive(Ref{x.to.Address, x.call, x.consumed}, nil)
		}
	}
	return nil, nil
}

// isStaleInvoke reports whether a message is the replay of an inner call, which an earlier edge may have run.
func (x *exchange) isStaleInvoke(message *protocol.Message) bool {
	return message.Method == MethodInvoke && x.resumes && message.Text("via") != x.reply
}

func (x *exchange) takeData(frame Frame, receiver Receiver) (*protocol.Message, error) {
	data := frame.Data
	x.upload = nil
	if reserver, ok := receiver.(Reserver); ok && frame.More > 0 && x.partial == nil {
		if err := reserver.Reserve(len(data) + min(frame.More, protocol.MaxMessageSize)); err != nil {
			return nil, err
		}
	}
	if frame.More > 0 || x.partial != nil {
		x.partial = frame.appendTo(x.partial)
		if len(x.partial) > protocol.MaxMessageSize {
			return nil, protocol.ErrTooLarge
		}
		data = x.partial
	}
	if frame.More <= 0 {
		message, err := protocol.Parse(data)
		if err != nil {
			return nil, protocol.Errorf(protocol.CodeInternal, "the service %q sent a broken message: %v", x.to.Service, err)
		}
		if message.IsResponse() {
			return message, nil
		}
		x.partial, x.announced = nil, true
		if !x.isStaleInvoke(message) {
			receiver.Receive(Ref{x.to.Address, x.call, frame.Seq}, message)
		}
	}
	x.mu.Lock()
	x.consumed = frame.Seq
	x.mu.Unlock()
	x.unackedFrames++
	x.unackedSize += len(frame.Data)
	if x.unackedFrames >= windowFrames/4 || x.unackedSize >= WindowBytes/4 {
		x.unackedFrames, x.unackedSize = 0, 0
		x.control(Control{Op: OpAck, Ack: frame.Seq, Pack: true}, nil)
	}
	return nil, nil
}
