package listen

import (
	"container/list"
	"sync"
	"time"
)

const (
	// maxMetered is above the largest headers. HTTP/2 can send more before its first token is checked, which then waits.
	maxMetered = 256 << 10
	// readerGrace is how long a connection keeps a place that another waits for. Large headers take a round trip or two.
	readerGrace = 250 * time.Millisecond
	// For turnoverLasts after a reader has finished, the places count as turning over by themselves, as in a burst of slow but honest clients.
	turnoverLasts = time.Second
)

// readers are the few connections that may send more than terms.ownBytes while they are metered.
// The newest waiter gets the next place, so that a crowd which came earlier and has stalled holds up nobody.
type readers struct {
	mu       sync.Mutex
	free     int
	waiting  list.List // of *Conn
	finished time.Time // when a reader last left with its request
}

// reader is a connection's part of readers, whose lock guards it.
type reader struct {
	waits *list.Element
	turn  *time.Timer // while it has a place
}

// mayRead reports whether a metered connection may read on. If not, it is signalled when that may have changed.
func (r *readers) mayRead(c *Conn) bool {
	ownBytes := int64(c.guard.ownBytes)
	if received := c.received.Load(); received < ownBytes || received >= maxMetered {
		return received < ownBytes
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case c.isClosed.Load(), c.received.Load() < ownBytes: // It has left meanwhile.
		return true
	case c.reader.turn != nil, c.reader.waits != nil:
	case r.free > 0:
		r.free--
		r.seatLocked(c)
	default:
		c.reader.waits = r.waiting.PushBack(c)
	}
	return c.reader.turn != nil
}

func (r *readers) seatLocked(c *Conn) {
	c.reader.turn = time.AfterFunc(readerGrace, func() {
		if r.mustYield(c) {
			_ = c.Close()
		}
	})
}

// mustYield runs when a reader's time is over, and gives it more unless another waits.
func (r *readers) mustYield(c *Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.reader.turn == nil {
		return false
	}
	c.reader.turn.Reset(readerGrace)
	return r.waiting.Len() > 0 && time.Since(r.finished) > turnoverLasts && c.awaitsClient()
}

// leave frees whatever the connection has here.
func (r *readers) leave(c *Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	had := c.reader
	c.reader = reader{}
	if had.waits != nil {
		r.waiting.Remove(had.waits)
	}
	if had.turn == nil {
		return
	}
	had.turn.Stop()
	if !c.isClosed.Load() {
		r.finished = time.Now()
	}
	if r.waiting.Len() == 0 {
		r.free++
		return
	}
	next, _ := r.waiting.Remove(r.waiting.Back()).(*Conn)
	next.reader.waits = nil
	r.seatLocked(next)
	next.signal()
}
