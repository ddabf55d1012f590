package keeper

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// minTTL is the shortest life that JetStream gives a record.
const minTTL = time.Second

// feed delivers a stream's records without their values: those that it has, and then each new one.
type feed struct {
	stream   jetstream.Stream
	consumer jetstream.Consumer
	messages jetstream.MessagesContext
	received uint64
	last     entry
}

// record is an entry with its subject.
type record struct {
	entry
	subject string
}

// openFeed must be followed by close.
func openFeed(ctx context.Context, stream jetstream.Stream) (*feed, error) {
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		AckPolicy: jetstream.AckNonePolicy, HeadersOnly: true, MemoryStorage: true, InactiveThreshold: time.Minute,
	})
	if err != nil {
		return nil, err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(4096))
	return &feed{stream: stream, consumer: consumer, messages: messages}, err
}

func (f *feed) close(ctx context.Context) {
	f.messages.Stop()
	_ = f.stream.DeleteConsumer(ctx, f.consumer.CachedInfo().Name) // Otherwise it expires.
}

// next also reports whether more records are waiting.
func (f *feed) next(ctx context.Context) (r record, hasMore bool, err error) {
	msg, err := f.messages.Next(jetstream.NextContext(ctx))
	if err != nil {
		return r, false, err
	}
	meta, err := msg.Metadata()
	if err != nil {
		return r, false, err
	}
	f.received++
	if meta.Sequence.Consumer != f.received {
		return r, false, errors.New("a record went missing on its way")
	}
	r = record{entry{key: keyOf(msg.Subject()), revision: meta.Sequence.Stream, written: meta.Timestamp.UnixNano(), ttl: ttlOf(msg.Headers())}, msg.Subject()}
	// Mostly a record is skipped because a later one has replaced it. But after a long enough wait, it may have expired.
	if r.revision > f.last.revision+1 && time.Since(time.Unix(0, f.last.written)) >= minTTL {
		r.unseen = uint32(min(r.revision-f.last.revision-1, math.MaxUint32))
	}
	f.last = r.entry
	return r, meta.NumPending > 0, nil
}

// catchUp returns all that the stream has. Afterwards f.last says how far that goes.
func (f *feed) catchUp(ctx context.Context) (records []record, err error) {
	before := f.stream.CachedInfo().State
	for hasMore := f.consumer.CachedInfo().NumPending > 0; hasMore; {
		var r record
		r, hasMore, err = f.nextIfAny(ctx)
		if err != nil {
			return nil, err
		}
		if r.revision != 0 {
			r.unseen = 0
			records = append(records, r)
		}
	}
	f.last = entry{revision: max(f.last.revision, before.LastSeq), written: max(f.last.written, before.LastTime.UnixNano())}
	// A consumer passes over a block that cannot be read just now. Its records must not count as lost.
	after, err := f.stream.Info(ctx)
	if err != nil {
		return nil, err
	}
	if uint64(len(records))+after.State.LastSeq < after.State.Msgs+f.last.revision {
		return nil, errors.New("some records could not be read")
	}
	return records, nil
}

// nextIfAny is next for records that may expire before their turn. It returns the zero record if none came for a while.
func (f *feed) nextIfAny(ctx context.Context) (r record, hasMore bool, err error) {
	patience, cancel := context.WithTimeout(ctx, retryInterval)
	defer cancel()
	r, hasMore, err = f.next(patience)
	if err == nil || patience.Err() == nil {
		return r, hasMore, err
	}
	info, err := f.consumer.Info(ctx)
	return record{}, err == nil && (info.NumPending > 0 || info.Delivered.Consumer > f.received), err
}

// keyOf returns 0 for the chunks of an object, which share one subject and vanish with no record of their own.
func keyOf(subject string) uint64 {
	if isChunk(subject) {
		return 0
	}
	sum := sha256.Sum256([]byte(subject))
	return binary.LittleEndian.Uint64(sum[:])
}

func isChunk(subject string) bool {
	return strings.HasPrefix(subject, "$O.") && strings.Contains(subject, ".C.")
}

// ttlOf returns a record's own time to live, in seconds.
func ttlOf(header nats.Header) uint32 {
	text := header.Get(jetstream.MsgTTLHeader)
	if ttl, err := time.ParseDuration(text); err == nil {
		return uint32(ttl / time.Second)
	}
	seconds, _ := strconv.ParseUint(text, 10, 32)
	return uint32(seconds)
}
