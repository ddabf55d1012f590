package listen

import (
	"container/list"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// Conn is a connection of Guard. What it receives before a request's token is checked is metered.
//
//	          first byte          Admit            Idle
//	silent ─────────────► spoken ───────► in use ◄──────► idle
//	└───── stranger, metered ───┘                 Admit   metered
type Conn struct {
	net.Conn
	guard *guard
	// wake tells a Read that waits that it may be free to go on.
	wake chan struct{}

	user      atomic.Pointer[string] // nil for a stranger
	isMetered atomic.Bool
	received  atomic.Int64 // while metered
	checks    atomic.Int32 // of tokens, under way
	isReading atomic.Bool  // in a metered Read
	isClosed  atomic.Bool
	reader    reader
	fields    fieldCounter // net/http never calls Read and Idle at once for HTTP/1, which alone uses it

	// Guarded by the guard's lock, and only for a stranger.
	since  time.Time
	among  *list.List
	place  *list.Element
	expiry *time.Timer
}

// ConnOf returns the Conn of a server's connection, which may have TLS around it, or nil.
func ConnOf(conn net.Conn) *Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	c, _ := conn.(*Conn)
	return c
}

// IsStranger reports whether the connection has never shown a valid token.
func (c *Conn) IsStranger() bool { return c.user.Load() == nil }

// BeginCheck keeps the connection from giving way while it is the edge that takes time, over a token. EndCheck must follow.
func (c *Conn) BeginCheck() { c.checks.Add(1) }

// EndCheck undoes BeginCheck.
func (c *Conn) EndCheck() { c.checks.Add(-1) }

// Admit counts the connection for the user of its latest request, since a proxy uses one for many.
// It reports false if that user has no room for another.
func (c *Conn) Admit(user string) bool {
	if current := c.user.Load(); (current == nil || *current != user) && !c.moveTo(user) {
		return false
	}
	c.Busy()
	return true
}

func (c *Conn) moveTo(user string) bool {
	g := c.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.isClosed.Load() || !g.countLocked(user) {
		return false
	}
	c.leaveLocked()
	c.user.Store(&user)
	g.known[c] = struct{}{}
	return true
}

// Busy says that a request's headers have arrived. It means nothing for a stranger.
func (c *Conn) Busy() {
	if !c.IsStranger() && c.isMetered.Swap(false) && c.received.Swap(0) >= int64(c.guard.ownBytes) {
		c.guard.readers.leave(c)
		c.signal()
	}
}

// Idle says that the connection waits for its next request.
func (c *Conn) Idle() {
	if !c.guard.hidesFields {
		c.fields = fieldCounter{}
	}
	c.isMetered.Store(true)
}

// awaitsClient tells a slow client from a busy edge, which has yet to read a request or to check its token.
func (c *Conn) awaitsClient() bool { return c.isReading.Load() && c.checks.Load() == 0 }

func (c *Conn) isIdle() bool { return c.isMetered.Load() && c.received.Load() == 0 }

func (c *Conn) Read(data []byte) (int, error) {
	if c.isMetered.Load() {
		c.isReading.Store(true)
		defer c.isReading.Store(false)
	}
	for c.isMetered.Load() && !c.isClosed.Load() && !c.guard.readers.mayRead(c) {
		<-c.wake
	}
	if left := c.guard.ownBytes - int(c.received.Load()); left > 0 && c.isMetered.Load() {
		data = data[:min(len(data), left)]
	}
	n, err := c.Conn.Read(data)
	if n == 0 || !c.isMetered.Load() {
		return n, err
	}
	if c.received.Add(int64(n)) == int64(n) && c.IsStranger() {
		c.markSpoken()
	}
	if !c.guard.hidesFields && !c.fields.add(data[:n]) {
		_ = c.SetWriteDeadline(time.Now().Add(time.Second))
		_, _ = io.WriteString(c.Conn, tooManyFields) // A client that does not take it loses only the reason.
		return 0, errors.Join(c.Close(), net.ErrClosed)
	}
	return n, err
}

func (c *Conn) markSpoken() {
	g := c.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.among == &g.silent {
		g.silent.Remove(c.place)
		c.since, c.among, c.place = time.Now(), &g.spoken, g.spoken.PushBack(c)
	}
}

func (c *Conn) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// CloseWrite lets net/http end a connection in a way that does not lose its last response.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Close also frees the connection's place.
func (c *Conn) Close() error {
	c.guard.mu.Lock()
	defer c.guard.mu.Unlock()
	return c.closeLocked()
}

func (c *Conn) closeIfStranger() {
	c.guard.mu.Lock()
	defer c.guard.mu.Unlock()
	if c.IsStranger() {
		_ = c.closeLocked()
	}
}

func (c *Conn) closeLocked() error {
	if !c.isClosed.Swap(true) {
		c.leaveLocked()
		c.guard.readers.leave(c)
		c.signal()
	}
	return c.Conn.Close()
}

func (c *Conn) leaveLocked() {
	if user := c.user.Load(); user != nil {
		c.guard.byUser.Release(*user, 1)
		delete(c.guard.known, c)
		return
	}
	c.expiry.Stop()
	c.among.Remove(c.place)
	c.among = nil
}
