package kv

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/weft-mcp/weft/internal/backoff"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/protocol"
)

const confirmKey = "_confirm"

// ErrRefused marks what the store has refused, as when it is full.
var ErrRefused = errors.New("the store refuses")

// ErrTooManyMisses says that a key seems not to exist, and that ReadCertain may not make sure.
var ErrTooManyMisses = errors.New("it has been asked for too many keys that do not exist")

// ReadCertain is Read for when a miss must be certain. It returns an entry with no value if the key does not exist.
//
// A leader that was just deposed can miss a key, but cannot create one that exists. So a miss costs the write of
// a tombstone. Where a client names the key, misses must limit those writes; otherwise it may be nil.
func (s *Store) ReadCertain(ctx context.Context, key string, misses *rate.Limiter) (Entry, error) {
	for {
		entry, err := s.Read(ctx, key)
		if !errors.Is(err, ErrNotFound) {
			return entry, err
		}
		if misses != nil && !misses.Allow() {
			return Entry{}, ErrTooManyMisses
		}
		if _, err = s.Write(ctx, key, nil, 0); !errors.Is(err, ErrConflict) || !pause.For(ctx, 20*time.Millisecond) {
			return Entry{Key: key}, err
		}
	}
}

// ReadCurrent is Read for when an older value would do harm.
func (s *Store) ReadCurrent(ctx context.Context, key string) (Entry, error) {
	entry, err := s.Read(ctx, key)
	if err != nil {
		return entry, err
	}
	return s.Confirm(ctx, entry)
}

// Confirm takes an entry that was just read, and returns it, or a later one, once it is certain to be its key's latest.
//
// A leader that is cut off from its cluster goes on answering reads for up to 20 s, but can commit no write. So on
// a cluster this costs the write of a tombstone, under another key, on the condition that the entry's key has not changed.
func (s *Store) Confirm(ctx context.Context, entry Entry) (Entry, error) {
	if s.conn.NATS.ConnectedClusterName() == "" && s.conn.NATS.IsConnected() {
		return entry, nil
	}
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	// A conflict also comes while another write with a condition on the key is under way, which at such a leader lasts.
	delay := backoff.Delay{Min: time.Millisecond, Max: 250 * time.Millisecond}
	for {
		_, err := s.write(ctx, confirmKey, nil, jetstream.WithExpectLastSequenceForSubject(entry.Revision, s.subject(entry.Key)))
		switch {
		case err == nil, errors.Is(err, ErrRefused): // A store that is full changes no key.
			return entry, nil
		case !errors.Is(err, ErrConflict):
			return Entry{}, err
		case !delay.Wait(ctx):
			return Entry{}, errors.New("the store does not confirm what it has answered")
		}
		entry, err = s.Read(ctx, entry.Key)
		if err != nil {
			return Entry{}, err
		}
	}
}

// IsOutOfOrder reports whether an error says that the store cannot work for now, rather than that it has no leader for a moment.
func IsOutOfOrder(err error) bool {
	return errors.Is(err, ErrRefused) || errors.Is(err, ErrFailing) || errors.Is(err, ErrAccount)
}

// Failure words the error of a store for a client. What says whose store it is. An error that is worded already stays as it is.
func Failure(what string, err error) error {
	if _, isWorded := errors.AsType[*protocol.Error](err); isWorded || err == nil {
		return err
	}
	return protocol.Failuref(protocol.Unavailable, "the request needs the %s store, and %v; try again shortly", what, err)
}
