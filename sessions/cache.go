package sessions

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/weft-mcp/weft/internal/kv"
)

// Get returns a session, from the cache unless this edge may have missed an event about it.
// The user is who asks, and need not be its owner.
func (s *Store) Get(ctx context.Context, user, id string) (*Session, error) {
	entry, mayBeStale := s.lookUp(id)
	switch {
	case entry == nil:
		var err error
		entry, err = s.load(ctx, id, s.missesOf(user))
		if err != nil {
			return nil, err
		}
	case mayBeStale:
		entry = s.verify(ctx, id, entry)
	}
	if entry.session == nil {
		return nil, ErrEnded
	}
	return entry.session, nil
}

func (s *Store) missesOf(user string) *rate.Limiter {
	misses, ok := s.misses.Get(user)
	if !ok {
		misses = rate.NewLimiter(missesPerSecond, missBurst)
		s.misses.Add(user, misses)
	}
	return misses
}

func (s *Store) lookUp(id string) (entry *cached, mayBeStale bool) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	entry, _ = s.cache.Get(id)
	if entry == nil || entry.session == nil {
		return entry, false
	}
	if now.After(entry.recheckAt) {
		select {
		case s.recheck <- id:
			entry.recheckAt = now.Add(recheckAfter)
		default:
		}
	}
	return entry, now.Sub(entry.checked) > freshFor && now.After(s.stallUntil) && s.edges.MissedEventsSince(entry.checked, now)
}

// verify falls back on the cached entry, so that calls go on while the store has
// no leader. After one that stalled, no call waits for the store for a moment.
func (s *Store) verify(ctx context.Context, id string, known *cached) *cached {
	patience, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	current, err := s.load(patience, id, nil)
	if err == nil {
		return current
	}
	if ctx.Err() == nil {
		s.mu.Lock()
		s.stallUntil = time.Now().Add(freshFor)
		s.mu.Unlock()
	}
	return known
}

// load reads a session from the store into the cache. Misses is nil for one that is known to have existed.
func (s *Store) load(ctx context.Context, id string, misses *rate.Limiter) (*cached, error) {
	if !validID.MatchString(id) {
		return nil, ErrEnded
	}
	stored, err := s.bucket.ReadCertain(ctx, id, misses)
	if err != nil {
		return nil, err
	}
	entry, err := newCached(id, stored)
	if err != nil {
		return nil, err
	}
	return s.remember(id, entry), nil
}

func newCached(id string, stored kv.Entry) (entry *cached, err error) {
	entry = &cached{revision: stored.Revision, written: stored.Written}
	if len(stored.Value) > 0 {
		entry.session, err = decode(id, stored.Value)
	}
	return entry, err
}

// remember caches an entry, unless a newer one is there, and returns the one that counts.
func (s *Store) remember(id string, entry *cached) *cached {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, ok := s.cache.Peek(id); ok && (old.session == nil || entry.session != nil && old.revision > entry.revision) {
		return old
	}
	// A record that is due for renewal gets it with its next use.
	entry.checked = time.Now()
	if entry.checked.Sub(entry.written) < renewAfter {
		entry.recheckAt = entry.checked.Add(recheckAfter)
	}
	s.cache.Add(id, entry)
	return entry
}

// Run checks the sessions in use against the store, off the path of their calls, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case id := <-s.recheck:
			// On any failure the cached record goes on serving, and is checked again later.
			if entry, err := s.load(ctx, id, nil); err == nil {
				if entry.session != nil && time.Since(entry.written) > renewAfter {
					if revision, err := s.bucket.Write(ctx, id, encode(entry.session), entry.revision); err == nil {
						s.remember(id, &cached{session: entry.session, revision: revision, written: time.Now()})
						_ = s.index(ctx, entry.session, mark)
					}
				}
				s.onChange(id, entry.session, func() {})
			}
		}
	}
}

// weighCached counts a large session as several. Those that have ended are nobody's, and so have one share together.
func weighCached(_ string, entry *cached) (user string, size int) {
	if entry.session == nil {
		return "", 1
	}
	bytes := len(entry.session.Info) + len(entry.session.Capabilities)
	for _, subscription := range entry.session.Subscriptions {
		bytes += len(subscription.URI)
	}
	return entry.session.User, 1 + bytes>>10
}
