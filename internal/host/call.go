package host

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// deadSeconds is after how much silence either side takes the other for dead.
	deadSeconds = int(bus.DeadAfter / time.Second)
	// keepSeconds is how long a finished call's frames wait for an edge or a client.
	keepSeconds = 60
)

var (
	errCancelled = protocol.Errorf(protocol.CodeCancelled, "the call was cancelled")
	errOrphaned  = protocol.Failuref(protocol.OutcomeUnknown,
		"the worker lost touch with the edge and cancelled the call; check whether it took effect before you repeat it")
	errTimedOut = protocol.Failuref(protocol.Timeout, "the call ran out of time and was cancelled; it may have taken effect")
)

// callState is where a call stands.
//
//	          whole          admitted          response
//	receiving ─────► waiting ────────► running ────────► finished
//	    │               │                │ │                │ the edge's cancel
//	    │               │  ErrNotStarted │ └───────────► abandoned
//	    └───────────────┴► refused ◄─────┘   response, after the edge's cancel
//
// A request that is malformed or continues nothing goes from waiting straight to its response.
// In the last three states the call is over, and stays in the callTable until call.age says otherwise.
type callState int

const (
	receiving callState = iota // the request is arriving in chunks
	waiting                    // for a slot
	running
	finished  // the response is in the outbox
	refused   // the server never saw the request, and never will
	abandoned // it ran, but no edge wants its response
)

// call is the worker's side of one call. It implements Client and Fabric.
type call struct {
	in             *instance
	header         bus.Header
	arrivedInDrain bool
	ctx            context.Context
	cancel         context.CancelCauseFunc
	bytes          atomic.Int64 // what it counts in the byteBudget
	slot           share.Lease  // of the gate

	// Guarded by the callTable's lock.
	isWatch bool

	mu            sync.Mutex
	state         callState
	refusal       protocol.Reason
	body          []byte // the request, until it is parsed
	beat          int64  // the one that came with the end of the request
	progressToken []byte
	reply         string // the subject of the edge that follows the call
	silentSeconds int    // since that edge was heard
	streamed      bool   // a client may hold an event id
	delivered     bool   // no edge is waiting for the response
	outbox        bus.Outbox
	response      []byte                         // for an edge that adopts the call
	questions     map[int]chan *protocol.Message // the open ones, by their step
	lastStep      int
	// edgeCtx is set while inner calls depend on the edge at reply.
	edgeCtx    context.Context
	cancelEdge context.CancelFunc
}

func (in *instance) newCall(reply string) *call {
	c := &call{in: in, reply: reply}
	c.ctx, c.cancel = context.WithCancelCause(in.callsCtx)
	return c
}

func (c *call) ref(step int) bus.Ref {
	return bus.Ref{Address: c.in.address, Call: c.header.Call, Step: step}
}

// addChunk takes the part of a large request that starts at offset, and asks for the next.
func (c *call) addChunk(offset int, chunk []byte, beat int64) {
	c.mu.Lock()
	if c.state != receiving || offset != len(c.body) {
		c.mu.Unlock()
		return
	}
	c.body = append(c.body, chunk...)
	body := c.body
	isWhole := len(body) >= c.header.Size
	if !isWhole {
		c.sendStateLocked()
	}
	c.mu.Unlock()
	if isWhole {
		c.charge(-c.header.Size)
		c.start(body, beat)
	}
}

// start hands a whole request to a goroutine.
func (c *call) start(body []byte, beat int64) {
	c.mu.Lock()
	c.state, c.body, c.beat = waiting, body, beat
	c.mu.Unlock()
	c.in.runners.Go(c.run)
}

// refuse tells the edge that the call never started.
func (c *call) refuse(reason protocol.Reason) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refuseLocked(reason)
	c.sendStateLocked()
}

func (c *call) refuseLocked(reason protocol.Reason) {
	c.cancel(errCancelled)
	c.state, c.refusal, c.body, c.delivered = refused, reason, nil, true
}

// abandon ends a call whose edge wants no response.
func (c *call) abandon() {
	c.cancel(errCancelled)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.state == receiving:
		c.refuseLocked(protocol.Unavailable)
	case c.state == finished && !c.delivered:
		c.discardResponseLocked()
	}
	c.delivered = true
}

// discardResponseLocked frees at once what no edge will fetch, since that would keep its user's next calls out.
func (c *call) discardResponseLocked() {
	c.state, c.silentSeconds, c.response, c.outbox = abandoned, 0, nil, bus.Outbox{}
	c.uncharge()
}

// age counts a second in which the call's edge was not heard, and cancels a call whose lease has run out.
// It reports whether the call can be forgotten, and whether an edge could still be waiting for it.
func (c *call) age() (expired, awaited bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.silentSeconds++
	silent := c.silentSeconds
	if silent > edgeLostSeconds {
		c.loseEdgeLocked()
	}
	switch c.state {
	case receiving:
		expired = silent > 2*deadSeconds
		if expired {
			c.refuseLocked(protocol.Unavailable)
		}
	case waiting, running:
		if silent > max(c.header.Lease, c.header.Hold) {
			c.cancel(errOrphaned)
		}
	case finished:
		isHoldOver := c.header.Hold > 0 && c.delivered && silent > deadSeconds
		expired = isHoldOver || silent > max(keepSeconds, c.header.Hold)
	case refused, abandoned:
		// By now the call is stale, and cannot start even if it arrives again.
		expired = silent > deadSeconds
	}
	return expired, !c.delivered
}

// renewLease starts the count of silent seconds again.
func (c *call) renewLease() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.silentSeconds = 0
}

// markDelivered reports whether this is the first delivery, and whether a client may still resume the call.
func (c *call) markDelivered() (first, resumable bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	first = !c.delivered
	c.delivered = true
	return first, c.streamed && c.header.Resumable
}

// isActive reports whether the call has yet to end, or an edge is still fetching its large response.
func (c *call) isActive() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state <= running || !c.delivered && c.outbox.HasUnsent() && c.silentSeconds <= deadSeconds
}

func (c *call) isUndelivered() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.delivered
}
