package sdk

import (
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/recent"
)

const (
	maxSessions = 4096
	maxIdle     = 10 * time.Minute
)

// sessionKey tells clients apart: a legacy one by its session, a modern one by how it describes itself.
type sessionKey struct {
	bus.Audience
	revision, info, capabilities string
}

// sessionCache keeps the sessions that were used last. One that is dropped is
// closed after its last call, and opened again by its client's next.
type sessionCache struct {
	discard func(*session)

	mu       sync.Mutex
	sessions *recent.Shared[sessionKey, *session]
	closed   bool
}

func newSessionCache(discard func(*session)) *sessionCache {
	c := &sessionCache{discard: discard}
	c.sessions = recent.NewShared(maxSessions, func(key sessionKey, _ *session) (string, int) {
		return key.User, 1 + (len(key.info)+len(key.capabilities))>>12 // A client that describes itself at length counts as several.
	})
	c.sessions.OnEvict = c.evictLocked
	return c
}

func (c *sessionCache) evictLocked(_ sessionKey, s *session) {
	s.evicted = true
	if s.users == 0 {
		c.discard(s)
	}
}

// acquire returns the caller's session, which release must follow, or nil after close.
func (c *sessionCache) acquire(caller *bus.Caller, create func() *session) *session {
	key := sessionKey{Audience: caller.Audience}
	if caller.Session == "" {
		key.revision, key.info, key.capabilities = caller.Revision, string(caller.Info), string(caller.Capabilities)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	s, ok := c.sessions.Get(key)
	if !ok {
		s = create()
		c.sessions.Add(key, s)
	}
	s.users++
	return s
}

func (c *sessionCache) release(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s.lastUsed = time.Now()
	s.users--
	if s.evicted && s.users == 0 && !c.closed {
		c.discard(s)
	}
}

func (c *sessionCache) dropIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range c.sessions.Keys() {
		if s, _ := c.sessions.Peek(key); s.users == 0 && time.Since(s.lastUsed) > maxIdle {
			c.sessions.Remove(key)
			c.evictLocked(key, s)
		}
	}
}

// close discards every session, also one whose handler ignores its cancellation.
func (c *sessionCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, key := range c.sessions.Keys() {
		s, _ := c.sessions.Peek(key)
		s.users = 0
		c.sessions.Remove(key)
		c.evictLocked(key, s)
	}
}
