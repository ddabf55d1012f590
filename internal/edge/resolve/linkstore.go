package resolve

import (
	"context"
	"errors"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/segmentio/encoding/json"
	"golang.org/x/time/rate"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/protocol"
)

const (
	linkFormatVersion = 1
	topicLink         = "link" // a linkEvent
	// A link that is given again is noted again once half of keepLink has passed.
	keepLink    = 48 * time.Hour
	linkTimeout = 2 * time.Second
	// Each note is a key in the store, so a user gets only so many at one edge. Further links get an alias.
	linksPerSecond, linkBurst = 1, 1000
	maxCachedLinks            = 16_384
)

// links stores which services have given a user a link that their own lists do not lead to.
// Edges tell each other of every note, so that a read of a listed resource needs no store.
type links struct {
	store  *kv.Store
	peers  *edges.Group
	cached *recent.Shared[string, link]
	writes *lru.Cache[string, *rate.Limiter] // by user
}

type link struct {
	Format int      `json:"v"`
	Givers []string `json:"services"`

	user    string
	written time.Time
}

type linkEvent struct {
	Key  string `json:"key"`
	User string `json:"user"`
	link
}

func (l link) isFresh() bool { return time.Since(l.written) < keepLink/2 }

// newLinks does no I/O. The bucket is made at its first use.
func newLinks(conn *bus.Conn, peers *edges.Group) (*links, error) {
	store, err := kv.New(conn, "links", keepLink)
	l := &links{
		store: store, peers: peers,
		cached: recent.NewShared(maxCachedLinks, func(_ string, known link) (string, int) { return known.user, 1 }),
		writes: recent.NewLocked[string, *rate.Limiter](maxCachedLinks),
	}
	peers.On(topicLink, func(data []byte, done func()) {
		defer done()
		var event linkEvent
		if json.Unmarshal(data, &event) == nil {
			event.user, event.written = event.User, time.Now()
			l.cached.Add(event.Key, event.link)
		}
	})
	return l, err
}

func linkKey(user, uri string) string { return protocol.Digest(protocol.Marshal([]string{user, uri})) }

// givers returns the services that have given the user a URI.
func (l *links) givers(ctx context.Context, user, uri string) []string {
	key := linkKey(user, uri)
	if known, ok := l.cached.Get(key); ok && known.isFresh() {
		return known.Givers
	}
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	known, _ := l.read(ctx, user, key)
	return known.Givers
}

// cachedGivers is givers, as far as this edge knows them without the store.
func (l *links) cachedGivers(user, uri string) []string {
	if l.cached.Len() == 0 {
		return nil
	}
	if known, ok := l.cached.Get(linkKey(user, uri)); ok && time.Since(known.written) < keepLink {
		return known.Givers
	}
	return nil
}

// read returns the zero link if there is none, or the store does not answer.
func (l *links) read(ctx context.Context, user, key string) (known link, revision uint64) {
	entry, err := l.store.Read(ctx, key)
	if err == nil && json.Unmarshal(entry.Value, &known) == nil {
		known.user, known.written = user, entry.Written
		l.cached.Add(key, known)
	}
	return known, entry.Revision
}

// note reports whether every edge can now find the service among those that gave this user the URI.
// Unless mayShare is set, the first to give a URI keeps it.
func (l *links) note(ctx context.Context, user, uri, service string, mayShare bool) bool {
	key := linkKey(user, uri)
	isSettled := func(known link) bool {
		if slices.Contains(known.Givers, service) {
			return known.isFresh()
		}
		return known.Givers != nil && !mayShare
	}
	if known, ok := l.cached.Get(key); ok && known.isFresh() && isSettled(known) {
		return slices.Contains(known.Givers, service)
	}
	if ctx.Err() != nil || !l.mayWrite(user) {
		return false
	}
	var known link
	for revision := uint64(0); !isSettled(known); known, revision = l.read(ctx, user, key) {
		givers := slices.Compact(slices.Sorted(slices.Values(append(slices.Clip(known.Givers), service))))
		next := link{Format: linkFormatVersion, Givers: givers}
		_, err := l.store.Write(ctx, key, protocol.Marshal(next), revision)
		if err == nil {
			l.peers.Announce(topicLink, protocol.Marshal(linkEvent{key, user, next}))
		}
		if !errors.Is(err, kv.ErrConflict) {
			return err == nil
		}
	}
	return slices.Contains(known.Givers, service)
}

func (l *links) mayWrite(user string) bool {
	writes, ok := l.writes.Get(user)
	if !ok {
		writes = rate.NewLimiter(linksPerSecond, linkBurst)
		l.writes.Add(user, writes)
	}
	return writes.Allow()
}
