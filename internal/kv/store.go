// Package kv is the fabric's storage: JetStream KV buckets with reads from the leader and compare-and-set writes.
package kv

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/backoff"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/protocol"
)

// Errors of a Store that are answers. Any other error means that it gave none.
var (
	ErrNotFound = errors.New("no such key")
	ErrConflict = errors.New("the key has changed")
)

const (
	// storePatience outlasts the election of a new leader.
	storePatience  = 8 * time.Second
	attemptTimeout = 2 * time.Second
	tombstoneTTL   = time.Minute
)

// Store is a JetStream KV bucket whose reads are never stale. It makes its bucket
// when that is missing, also after the bus has lost its storage.
type Store struct {
	conn   *bus.Conn
	js     jetstream.JetStream
	config jetstream.KeyValueConfig
}

// Entry is a stored value. An entry with no value is a tombstone.
type Entry struct {
	Key      string
	Value    []byte
	Revision uint64
	Written  time.Time
}

// New returns the fabric's bucket of that name. With a ttl, a key that is not
// written for so long disappears.
func New(c *bus.Conn, name string, ttl time.Duration) (*Store, error) {
	js, err := jetstream.New(c.NATS)
	config := jetstream.KeyValueConfig{Bucket: c.Fabric + "_" + name, TTL: ttl, LimitMarkerTTL: tombstoneTTL}
	return &Store{conn: c, js: js, config: config}, err
}

// Open makes sure that the bucket exists, with three replicas where the bus has three nodes.
func (s *Store) Open(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	// A cluster leaves requests unanswered that overlap another edge's for the same bucket.
	delay := backoff.Delay{Min: 250 * time.Millisecond, Max: storePatience}
	for {
		patience := delay.Next()
		attempt, cancelAttempt := context.WithTimeout(ctx, patience+rand.N(patience))
		err := s.open(attempt)
		cancelAttempt()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

func (s *Store) open(ctx context.Context) error {
	config := s.config
	config.Replicas = 3
	_, err := s.js.CreateOrUpdateKeyValue(ctx, config)
	if _, refused := errors.AsType[*jetstream.APIError](err); refused {
		// Fewer nodes, or fewer that are up. A bucket that exists keeps its replicas.
		if _, err = s.js.KeyValue(ctx, config.Bucket); errors.Is(err, jetstream.ErrBucketNotFound) {
			_, err = s.js.CreateKeyValue(ctx, s.config)
		}
	}
	if err != nil {
		return fmt.Errorf("opening the bucket %s (the bus needs JetStream and nats-server 2.11 or later): %w", config.Bucket, err)
	}
	return nil
}

func (s *Store) subject(key string) string { return "$KV." + s.config.Bucket + "." + key }
func (s *Store) stream() string            { return "KV_" + s.config.Bucket }

// retry repeats an operation until the store answers it.
func (s *Store) retry(ctx context.Context, operation func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	for {
		attempt, cancelAttempt := context.WithTimeout(ctx, attemptTimeout)
		err := operation(attempt)
		cancelAttempt()
		if err == nil || errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict) {
			return err
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrNoStreamResponse) {
			if openErr := s.Open(ctx); openErr != nil {
				err = openErr
			}
		} else if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && !isTemporary(refusal) {
			return fmt.Errorf("%w: %s", ErrRefused, refusal.Description)
		}
		if !pause.For(ctx, 100*time.Millisecond) {
			return fmt.Errorf("the store does not answer: %w", err)
		}
	}
}

// isTemporary reports whether an error comes from an election or a restart.
func isTemporary(err *jetstream.APIError) bool {
	const temporarilyUnavailable, notLeader, streamOffline = 10008, 10009, 10118
	return err.ErrorCode == temporarilyUnavailable || err.ErrorCode == notLeader || err.ErrorCode == streamOffline
}

// Read returns a key's entry from the stream's leader; KeyValue.Get may ask a
// replica that lags. A leader that was just deposed can still be wrong about
// ErrNotFound, which only ReadCertain makes certain.
func (s *Store) Read(ctx context.Context, key string) (Entry, error) {
	return s.read(ctx, protocol.Object(nil).WithText("last_by_subj", s.subject(key)))
}

func (s *Store) read(ctx context.Context, request protocol.Object) (entry Entry, err error) {
	err = s.retry(ctx, func(ctx context.Context) error {
		msg, err := s.askLeader(ctx, "$JS.API.STREAM.MSG.GET."+s.stream(), request)
		if err != nil {
			return err
		}
		var response struct {
			Error   *jetstream.APIError
			Message struct {
				Subject string
				Seq     uint64
				Data    []byte
				Time    time.Time
			}
		}
		switch err := json.Unmarshal(msg.Data, &response); {
		case err != nil:
			return err
		case response.Error == nil:
			entry = Entry{strings.TrimPrefix(response.Message.Subject, s.subject("")), response.Message.Data, response.Message.Seq, response.Message.Time}
			return nil
		case response.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
			return ErrNotFound
		default:
			return response.Error
		}
	})
	return entry, err
}

// Write sets a key if it is still at that revision, where 0 means that it has no
// entry, and returns the new revision. An empty value is a short-lived tombstone.
// ErrConflict can also mean that this very write was stored and its receipt lost.
func (s *Store) Write(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	return s.write(ctx, key, value, jetstream.WithExpectLastSequencePerSubject(revision))
}

// Put is Write at any revision.
func (s *Store) Put(ctx context.Context, key string, value []byte) (uint64, error) {
	return s.write(ctx, key, value)
}

// WriteFor is Write for a value that disappears after the ttl.
func (s *Store) WriteFor(ctx context.Context, key string, value []byte, revision uint64, ttl time.Duration) (uint64, error) {
	return s.write(ctx, key, value, jetstream.WithExpectLastSequencePerSubject(revision), jetstream.WithMsgTTL(max(ttl, 0)+time.Second))
}

// Drop removes a key that is never used again, and leaves a tombstone for only a second.
// It does not wait, and may be lost.
func (s *Store) Drop(key string) {
	_ = s.conn.NATS.PublishMsg(&nats.Msg{Subject: s.subject(key), Header: nats.Header{"KV-Operation": {"PURGE"}, jetstream.MsgTTLHeader: {"1s"}}})
}

func (s *Store) write(ctx context.Context, key string, value []byte, options ...jetstream.PublishOpt) (revision uint64, err error) {
	msg := &nats.Msg{Subject: s.subject(key), Data: value}
	if len(value) == 0 {
		msg.Header = nats.Header{"KV-Operation": {"DEL"}}
		options = append(options, jetstream.WithMsgTTL(tombstoneTTL))
	}
	err = s.retry(ctx, func(ctx context.Context) error {
		ack, err := s.js.PublishMsg(ctx, msg, append(options, jetstream.WithRetryAttempts(0))...)
		const wrongSequence, concurrentWrite = jetstream.JSErrCodeStreamWrongLastSequence, 10164
		if api, ok := errors.AsType[*jetstream.APIError](err); ok && (api.ErrorCode == wrongSequence || api.ErrorCode == concurrentWrite) {
			return ErrConflict
		}
		if err == nil {
			revision = ack.Sequence
		}
		return err
	})
	return revision, err
}
