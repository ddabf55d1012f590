// Package kv is the fabric's storage: JetStream KV buckets with reads from the leader and compare-and-set writes.
package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

// Errors of a Store that are answers. Any other error means that it gave none.
var (
	ErrNotFound = errors.New("no such key")
	ErrConflict = errors.New("the key has changed")
)

// ErrFull marks a write that is certainly not stored, since its stream is at its max_bytes. It is also ErrRefused.
var ErrFull = fmt.Errorf("%w: %s", ErrRefused, fullStream)

// fullStream is nats-server's description of that, whose code it also gives to failures of its disk.
const fullStream = "maximum bytes exceeded"

const tombstoneTTL = time.Minute

// Store is a JetStream KV bucket whose reads are never stale. It makes its bucket
// when that is missing, also after the bus has lost its storage.
type Store struct {
	*stream
	bucket string
}

// Option is a property of a bucket.
type Option func(*Store)

// Durable is for records that no client can make again. On an embedded bus, no write returns
// and no read shows it before it is on the disk. Writes that overlap share one sync.
func Durable(s *Store) { s.isDurable = true }

// Entry is a stored value. An entry with no value is a tombstone.
type Entry struct {
	Key      string
	Value    []byte
	Revision uint64
	Written  time.Time
}

// New returns the fabric's bucket of that name. With a ttl, a key that is not
// written for so long disappears.
func New(c *bus.Conn, name string, ttl time.Duration, options ...Option) (*Store, error) {
	js, err := jetstream.New(c.NATS)
	bucket := c.Fabric + "_" + name
	s := &Store{bucket: bucket, stream: &stream{conn: c, js: js, name: "KV_" + bucket}}
	s.create = func(ctx context.Context, with jetstream.StreamConfig) error {
		_, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{
			Bucket: bucket, TTL: ttl, LimitMarkerTTL: tombstoneTTL, Replicas: with.Replicas, MaxBytes: with.MaxBytes, Metadata: with.Metadata,
		})
		return err
	}
	s.complete = func(config *jetstream.StreamConfig) bool {
		if config.AllowMsgTTL && config.SubjectDeleteMarkerTTL > 0 {
			return false
		}
		config.AllowMsgTTL, config.SubjectDeleteMarkerTTL, config.MaxAge = true, tombstoneTTL, cmp.Or(config.MaxAge, ttl)
		return true
	}
	for _, apply := range options {
		apply(s)
	}
	return s, err
}

func (s *Store) subject(key string) string { return "$KV." + s.bucket + "." + key }

// Read returns a key's entry from the stream's leader; KeyValue.Get may ask a
// replica that lags. A leader that was just deposed can still be wrong about
// ErrNotFound, which only ReadCertain makes certain.
func (s *Store) Read(ctx context.Context, key string) (Entry, error) {
	return s.read(ctx, protocol.Object(nil).WithText("last_by_subj", s.subject(key)))
}

func (s *Store) read(ctx context.Context, request protocol.Object) (entry Entry, err error) {
	err = s.retry(ctx, func(ctx context.Context) error {
		msg, err := s.conn.NATS.RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+s.name, request)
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
	if err != nil {
		return entry, err
	}
	return entry, s.syncRead(ctx, entry.Revision)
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
	if err := s.checkWritable(ctx); err != nil {
		return 0, err
	}
	defer func() { s.noteWrite(ctx, err) }()
	tries, isFull := 0, false
	err = s.retry(ctx, func(ctx context.Context) error {
		tries++
		ack, err := s.js.PublishMsg(ctx, msg, append(options, jetstream.WithRetryAttempts(0))...)
		const wrongSequence, concurrentWrite = jetstream.JSErrCodeStreamWrongLastSequence, 10164
		refusal, isRefused := errors.AsType[*jetstream.APIError](err)
		if isRefused && (refusal.ErrorCode == wrongSequence || refusal.ErrorCode == concurrentWrite) {
			return ErrConflict
		}
		isFull = isRefused && refusal.Description == fullStream
		if err == nil {
			revision = ack.Sequence
		}
		return err
	})
	if isFull && tries == 1 { // An earlier try, which got no answer, may be stored.
		return 0, ErrFull
	}
	if err != nil {
		return 0, err
	}
	return revision, s.sync(ctx, revision)
}
