package kv

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weft-mcp/weft/protocol"
)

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

// OldestFirst returns the keys that match a subject pattern and have a value, in the order of their last writes.
func (s *Store) OldestFirst(ctx context.Context, pattern string) (keys []string, err error) {
	err = s.retry(ctx, func(ctx context.Context) error {
		bucket, err := s.js.KeyValue(ctx, s.bucket)
		if err != nil {
			return err
		}
		watcher, err := bucket.Watch(ctx, pattern, jetstream.IgnoreDeletes(), jetstream.MetaOnly())
		if err != nil {
			return err
		}
		keys = nil
		// A nil entry follows the last. The channel closes after Stop, or when ctx ends.
		complete := false
		for entry := range watcher.Updates() {
			if entry == nil {
				complete, _ = true, watcher.Stop()
			} else if !complete {
				keys = append(keys, entry.Key())
			}
		}
		if !complete {
			return errors.New("the list of keys broke off")
		}
		return nil
	})
	return keys, err
}

// Keys returns the keys that match a subject pattern, tombstones included.
func (s *Store) Keys(ctx context.Context, pattern string) (keys []string, err error) {
	err = s.retry(ctx, func(ctx context.Context) error {
		stream, err := s.js.Stream(ctx, s.name)
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(s.subject(pattern)))
		if err != nil {
			return err
		}
		for subject := range info.State.Subjects {
			keys = append(keys, strings.TrimPrefix(subject, s.subject("")))
		}
		return nil
	})
	return keys, err
}
