package listen

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"

	"github.com/weft-mcp/weft/internal/memory"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/internal/share"
)

const (
	// strangerLife is how long a connection has to show a valid token. It covers a wait for the issuer's keys.
	strangerLife = 15 * time.Second
	// roomInterval is how often a full port looks for room. Meanwhile new connections wait in the system's backlog.
	roomInterval = 5 * time.Millisecond
	// idleSample is how many connections are looked at to find an idle one.
	idleSample = 64
)

// terms are what a stranger gets.
type terms struct {
	// ownBytes is what any metered connection may send, and cost the most memory that this can take.
	ownBytes, cost int
	// maxStrangers holds however large the memory is.
	maxStrangers int
	// When a new connection needs the room, it has silentGrace to send its first byte, and from then spokenGrace to show a valid token.
	silentGrace, spokenGrace time.Duration
	hidesFields              bool
}

// Under TLS a stranger needs time for its handshake. And its header fields cannot be counted, so its bytes may cost far more.
var (
	plainTerms  = terms{ownBytes: 32 << 10, cost: 96 << 10, maxStrangers: 4096, silentGrace: 500 * time.Millisecond, spokenGrace: 2 * time.Second}
	secureTerms = terms{
		ownBytes: 8 << 10, cost: 256 << 10, maxStrangers: 1024, hidesFields: true,
		silentGrace: 2 * time.Second, spokenGrace: 5 * time.Second,
	}
)

// guard bounds the connections of a port. One that has yet to show a valid token is a stranger. Strangers are
// few, hold little and give way to newer ones, so that they cannot lock a client out. The others count in their user's share.
type guard struct {
	net.Listener
	terms
	most, mostStrangers int
	life                context.Context
	end                 context.CancelFunc
	readers             readers

	mu             sync.Mutex
	silent, spoken list.List // the strangers, oldest first
	known          map[*Conn]struct{}
	byUser         share.Counter[string]
}

// Guard returns an HTTP listener that has at most that many connections open, with TLS unless secure is nil. ConnOf knows each of them.
func Guard(listener net.Listener, most int, secure *tls.Config) net.Listener {
	if secure != nil {
		return tls.NewListener(newGuard(listener, most, secureTerms), secure)
	}
	return newGuard(listener, most, plainTerms)
}

func newGuard(listener net.Listener, most int, terms terms) *guard {
	g := &guard{
		Listener: listener, terms: terms, most: most, known: map[*Conn]struct{}{},
		mostStrangers: min(memory.Limit()/4/terms.cost, terms.maxStrangers),
		readers:       readers{free: min(max(memory.Limit()/(16<<20), 8), 64)},
	}
	g.life, g.end = context.WithCancel(context.Background())
	return g
}

func (g *guard) Accept() (net.Conn, error) {
	accepted, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: accepted, guard: g, wake: make(chan struct{}, 1)}
	c.isMetered.Store(true)
	for !g.enter(c) {
		if !pause.For(g.life, roomInterval) {
			_ = accepted.Close()
			return nil, net.ErrClosed
		}
	}
	return c, nil
}

func (g *guard) Close() error {
	g.end()
	return g.Listener.Close()
}

// enter makes a new connection a stranger, if there is room or another can give way.
func (g *guard) enter(c *Conn) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if strangers := g.silent.Len() + g.spoken.Len(); strangers >= g.mostStrangers || strangers+len(g.known) >= g.most {
		if !closeOverdueLocked(&g.silent, g.silentGrace) && !closeOverdueLocked(&g.spoken, g.spokenGrace) {
			return false
		}
	}
	c.since, c.among, c.place = time.Now(), &g.silent, g.silent.PushBack(c)
	c.expiry = time.AfterFunc(strangerLife, c.closeIfStranger)
	return true
}

func closeOverdueLocked(strangers *list.List, grace time.Duration) bool {
	for place := strangers.Front(); place != nil; place = place.Next() {
		c, _ := place.Value.(*Conn)
		if time.Since(c.since) < grace {
			break
		}
		if c.awaitsClient() {
			_ = c.closeLocked()
			return true
		}
	}
	return false
}

// countLocked takes a place in a user's share, if need be from an idle connection.
// An eighth of all places stay for strangers, or no new client and no probe would get in.
func (g *guard) countLocked(user string) bool {
	places := g.most - g.most/8
	if g.byUser.Take(user, 1, share.Fair(user, places)) {
		return true
	}
	looked, isPortFull := 0, g.byUser.Total() >= places
	for c := range g.known {
		if c.isIdle() && (isPortFull || *c.user.Load() == user) {
			_ = c.closeLocked()
			return g.byUser.Take(user, 1, share.Fair(user, places))
		}
		looked++
		if looked == idleSample {
			break
		}
	}
	return false
}
