package sessions

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/protocol"
)

// ErrEnded says that a session certainly does not exist. Any other error of a
// Store says nothing about the session.
var ErrEnded = protocol.Errorf(protocol.CodeNoSession, "this session has ended or never began; send initialize to start a new one")

// Failure words an error of this package for a client.
func Failure(err error) error { return kv.Failure("session", err) }

const (
	// maxIdle is long, because some clients never initialize again.
	maxIdle = 7 * 24 * time.Hour
	// renewAfter is how old a record in use gets before it is written again, to restart maxIdle.
	renewAfter = time.Hour
	// recheckAfter is how often a record in use is checked in the background.
	recheckAfter = 30 * time.Second
	// A record that was checked within freshFor is current, since any later change is still
	// waiting for the edges. verifyTimeout is how long a call waits for such a check.
	freshFor      = edges.ConfirmTimeout / 2
	verifyTimeout = 300 * time.Millisecond
	// To be certain that a session does not exist takes a write, so each user gets only so many.
	// The burst is for when a lost store takes all sessions with it.
	missesPerSecond, missBurst = 500, 10_000
	cacheSize                  = 16_384
	maxRecordSize              = 256 << 10
	maxAttempts                = 64
	topicSession               = "session"
)

// Store holds the sessions. Every write is a compare-and-set.
type Store struct {
	bucket    *kv.Store
	owners    *kv.Store
	edges     *edges.Group
	onChange  ChangeHandler
	recheck   chan string
	misses    *lru.Cache[string, *rate.Limiter] // by the user who asks
	recording singleflight.Group

	mu         sync.Mutex
	cache      *recent.Shared[string, *cached]
	stallUntil time.Time
}

// ChangeHandler hears that a session has changed or, with nil, ended. It must not
// block. The client that made the change waits briefly for the call of done.
type ChangeHandler func(id string, session *Session, done func())

type cached struct {
	session  *Session // nil if it has ended
	revision uint64
	written  time.Time
	// Guarded by the store's lock.
	checked, recheckAt time.Time
}

// changeEvent tells the edges of a write. The record follows it, unless the session has ended.
type changeEvent struct {
	ID       string `json:"id"`
	Revision uint64 `json:"revision"`
}

// Open returns the fabric's sessions. Run keeps its cache current.
func Open(ctx context.Context, conn *bus.Conn, peers *edges.Group, onChange ChangeHandler) (*Store, error) {
	bucket, err := kv.New(conn, "sessions", maxIdle)
	if err != nil {
		return nil, err
	}
	s := &Store{bucket: bucket, edges: peers, onChange: onChange, recheck: make(chan string, 4096), cache: recent.NewShared(cacheSize, weighCached)}
	s.misses = recent.NewLocked[string, *rate.Limiter](cacheSize)
	s.owners, err = kv.New(conn, "owners", maxIdle)
	if err != nil {
		return nil, err
	}
	peers.On(topicSession, s.onEvent)
	if err := bucket.Open(ctx); err != nil {
		return nil, err
	}
	return s, s.owners.Open(ctx)
}

// Create gives a session its id and stores it.
func (s *Store) Create(ctx context.Context, session *Session) error {
	for {
		session.ID = newID()
		revision, err := s.bucket.Write(ctx, session.ID, encode(session), 0)
		if err == nil {
			s.remember(session.ID, &cached{session: session, revision: revision, written: time.Now()})
			return s.index(ctx, session, mark)
		}
		if !errors.Is(err, kv.ErrConflict) {
			return err
		}
	}
}

// Update changes a copy of the session and stores it. Change may run several
// times. When Update returns, the live edges have the new session.
func (s *Store) Update(ctx context.Context, id string, change func(*Session) error) error {
	return s.swap(ctx, id, func(current *Session) ([]byte, error) {
		edited, err := decode(id, encode(current))
		if err == nil {
			err = change(edited)
		}
		if err != nil {
			return nil, err
		}
		value := encode(edited)
		if len(value) > maxRecordSize {
			return nil, protocol.Failuref(protocol.TooLarge, "a session holds at most %d KiB; unsubscribe from some resources", maxRecordSize>>10)
		}
		return value, nil
	})
}

// RecordInstance records where a session's state in a service is, and returns where it was.
// Concurrent calls share one write, since hundreds that each made their own would starve one another.
func (s *Store) RecordInstance(ctx context.Context, id, service, instance string) (string, error) {
	shared, err, _ := s.recording.Do(id+" "+service+" "+instance, func() (any, error) {
		var previous string
		// One caller's cancellation must not fail the others. The store bounds its own waits.
		err := s.Update(context.WithoutCancel(ctx), id, func(session *Session) error {
			previous = cmp.Or(previous, session.Instances[service]) // A second try may find the first, whose receipt was lost.
			if session.Instances == nil {
				session.Instances = map[string]string{}
			}
			session.Instances[service] = instance
			return nil
		})
		return previous, err
	})
	previous, _ := shared.(string)
	return previous, err
}

// End ends a session on every edge.
func (s *Store) End(ctx context.Context, id string) error {
	if err := s.swap(ctx, id, func(*Session) ([]byte, error) { return nil, nil }); !errors.Is(err, ErrEnded) {
		return err
	}
	return nil
}

func (s *Store) swap(ctx context.Context, id string, next func(*Session) ([]byte, error)) error {
	for attempt := range maxAttempts {
		current, err := s.load(ctx, id, nil)
		if err != nil {
			return err
		}
		if current.session == nil {
			if attempt > 0 { // The conflict may have been with this very write, whose receipt was lost.
				s.edges.Broadcast(ctx, topicSession, bus.AppendHead(nil, changeEvent{ID: id}))
			}
			return ErrEnded
		}
		value, err := next(current.session)
		if err != nil || attempt == 0 && bytes.Equal(value, encode(current.session)) {
			return err
		}
		revision, err := s.bucket.Write(ctx, id, value, current.revision)
		if err == nil {
			s.edges.Broadcast(ctx, topicSession, append(bus.AppendHead(nil, changeEvent{id, revision}), value...))
			if value != nil {
				value = mark
			}
			_ = s.index(ctx, current.session, value) // The session has changed even so. Cap clears up a key that stays.
		}
		if !errors.Is(err, kv.ErrConflict) {
			return err
		}
	}
	return kv.ErrConflict
}

func (s *Store) onEvent(data []byte, done func()) {
	var head changeEvent
	value, err := bus.SplitHead(data, &head)
	if err != nil {
		done()
		return
	}
	entry, err := newCached(head.ID, kv.Entry{Value: value, Revision: head.Revision, Written: time.Now()})
	if err != nil {
		done()
		return
	}
	s.onChange(head.ID, s.remember(head.ID, entry).session, done)
}
