package bus

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weft-mcp/weft/protocol"
)

// WriteFor is Write for a value that disappears after the ttl.
func (s *Store) WriteFor(ctx context.Context, key string, value []byte, revision uint64, ttl time.Duration) (uint64, error) {
	return s.write(ctx, key, value, jetstream.WithExpectLastSequencePerSubject(revision), jetstream.WithMsgTTL(max(ttl, 0)+time.Second))
}

// Drop removes a key that is never used again, and leaves a tombstone for only a second.
// It does not wait, and may be lost.
func (s *Store) Drop(key string) {
	_ = s.conn.NATS.PublishMsg(&nats.Msg{Subject: s.subject(key), Header: nats.Header{"KV-Operation": {"PURGE"}, jetstream.MsgTTLHeader: {"1s"}}})
}

// Next returns the entry that was written first after a revision, among the keys that match
// a subject pattern. It may be a tombstone. At the end it fails with ErrNotFound.
func (s *Store) Next(ctx context.Context, pattern string, after uint64) (Entry, error) {
	return s.read(ctx, protocol.Object(nil).WithText("next_by_subj", s.subject(pattern)).With("seq", protocol.Marshal(after+1)))
}

// Previous is Next backwards. The server reads only forwards, so it steps back ever further, and then bisects.
func (s *Store) Previous(ctx context.Context, pattern string, before uint64) (Entry, error) {
	var found Entry
	for step := uint64(1); found.Revision+1 < before; step = min(2*step, before) {
		from := max(before-min(step, before), (found.Revision+before)/2)
		switch entry, err := s.Next(ctx, pattern, from-1); {
		case err == nil && entry.Revision < before:
			found = entry
		case err == nil || errors.Is(err, ErrNotFound):
			before = from
		default:
			return Entry{}, err
		}
	}
	if found.Revision == 0 {
		return found, ErrNotFound
	}
	return found, nil
}

// Live returns the ids of the edges that are alive, this one included.
func (e *Edges) Live() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	live := []string{e.Self}
	for id := range e.others {
		live = append(live, id)
	}
	slices.Sort(live)
	return live
}
