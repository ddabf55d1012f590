package listen

import (
	"container/list"
	"context"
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
	// When a new connection needs the room, a stranger has only so long to send its first byte, and to show its token.
	silentGrace = 500 * time.Millisecond
	spokenGrace = 5 * time.Second
	// roomInterval is how often a full port looks for room. Meanwhile new connections wait in the system's backlog.
	roomInterval = 5 * time.Millisecond
	// idleSample is how many connections are looked at to find an idle one.
	idleSample = 64
)

// guard bounds the connections of a port. One that has yet to show a valid token is a stranger. Strangers are
// few, hold little and give way to newer ones, so that they cannot lock a client out. The others count in their user's share.
type guard struct {
	net.Listener
	most, mostStrangers int
	life                context.Context
	end                 context.CancelFunc
	readers             readers

	mu             sync.Mutex
	silent, spoken list.List // the strangers, oldest first
	known          map[*Conn]struct{}
	byUser         share.Counter[string]
}

// Guard returns a listener that has at most that many connections open, each of them a *Conn.
func Guard(listener net.Listener, most int) net.Listener {
	g := &guard{
		Listener: listener, most: most, known: map[*Conn]struct{}{},
		mostStrangers: min(memory.Limit()/8/ConnectionBytes, 8192),
		readers:       readers{free: min(max(memory.Limit()/(8<<20), 16), 128)},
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
		if !closeOverdueLocked(&g.silent, silentGrace) && !closeOverdueLocked(&g.spoken, spokenGrace) {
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
