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

const (
	// minTTL is the shortest life that JetStream gives a record.
	minTTL = time.Second
	// maxChase is how many records catchUp takes of those that are written meanwhile.
	maxChase = 10_000
)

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

// catchUp returns the stream's records up to f.last, which is no earlier than the stream's end when the feed was opened.
// End is later than f.last if writers were faster. A key that is missing may then have been written in between.
func (f *feed) catchUp(ctx context.Context) (records []record, end uint64, err error) {
	before, newer := f.stream.CachedInfo().State, 0
	hasMore := f.consumer.CachedInfo().NumPending > 0
	for hasMore && newer < maxChase {
		var r record
		r, hasMore, err = f.nextIfAny(ctx)
		if err != nil {
			return nil, 0, err
		}
		if r.revision > before.LastSeq {
			newer++
		}
		if r.revision != 0 {
			r.unseen = 0
			records = append(records, r)
		}
	}
	f.last = entry{revision: max(f.last.revision, before.LastSeq), written: max(f.last.written, before.LastTime.UnixNano())}
	after, err := f.stream.Info(ctx)
	switch {
	case err != nil:
		return nil, 0, err
	case uint64(len(records))+after.State.LastSeq < after.State.Msgs+f.last.revision:
		// A consumer passes over a block that cannot be read just now. Its records must not count as lost.
		return nil, 0, errors.New("some records could not be read")
	case hasMore:
		return records, after.State.LastSeq, nil
	}
	return records, f.last.revision, nil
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
