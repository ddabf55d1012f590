package tasks

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// maxInline is the largest body that stays in its record.
	maxInline = 64 << 10
	// To be certain that a task does not exist takes a write, so each user may ask for only so many unknown ids.
	missesPerSecond, missBurst = 10, 100
)

var (
	errUnknown = protocol.Errorf(protocol.CodeInvalidParams, "there is no such task; it may have expired")
	// errUnchanged, from an edit, leaves the record as it is.
	errUnchanged = errors.New("the task needs no change")
	// errMaybeStored marks the failure of a write that may still have taken effect.
	errMaybeStored = errors.New("the task may have been stored")

	taskID = regexp.MustCompile(`^[A-Za-z0-9_-]{20}$`)
)

// store holds the tasks. Every change passes save, which keeps the index, the quotas, the other edges and the observers up to date.
type store struct {
	records, index *kv.Store
	blobs          *kv.Objects // the large bodies, each named <task>.<write>
	quotas         *quotas
	peers          *edges.Group
	observe        call.Observer
	keep           time.Duration

	misses *lru.Cache[string, *rate.Limiter] // by who asks
	// unconfirmed has what must follow each write that may have been stored, by its record.Write, in case it turns up.
	unconfirmed *lru.Cache[string, func()]
}

func newStore(edge Edge, keep time.Duration) (s *store, err error) {
	s = &store{
		peers: edge.Peers, observe: edge.Observe, keep: keep,
		misses: recent.NewLocked[string, *rate.Limiter](16_384), unconfirmed: recent.NewLocked[string, func()](256),
	}
	s.records, err = kv.New(edge.Conn, "tasks", 0, kv.Durable)
	if err != nil {
		return nil, err
	}
	s.index, err = kv.New(edge.Conn, "task_index", 0, kv.Durable)
	if err != nil {
		return nil, err
	}
	s.quotas, err = newQuotas(edge.Conn, edge.Peers.Self)
	if err != nil {
		return nil, err
	}
	s.blobs, err = kv.NewObjects(edge.Conn, "task_data", maxLife)
	return s, err
}

// open makes the buckets now, since one that is made while a node is down has only one replica. Each is tried again when it is used.
func (s *store) open(ctx context.Context) {
	_ = errors.Join(s.index.Open(ctx), s.records.Open(ctx), s.quotas.store.Open(ctx), s.blobs.Open(ctx))
}

func decode(entry kv.Entry) (*record, error) {
	if len(entry.Value) == 0 {
		return nil, errUnknown
	}
	r := &record{revision: entry.Revision}
	body, err := bus.SplitHead(entry.Value, r)
	switch {
	case err != nil:
		return nil, fmt.Errorf("a task's record is damaged: %w", err)
	case r.Format != formatVersion:
		return nil, fmt.Errorf("a task's format %d is from a newer Weft", r.Format)
	case time.Now().After(r.Expires):
		return nil, errUnknown
	case r.Blob == "":
		r.body = body
	}
	return r, nil
}

// load returns a task whose id the fabric itself has stored. It fails with errUnknown only if the task certainly does not exist.
func (s *store) load(ctx context.Context, id string) (*record, error) { return s.read(ctx, id, nil) }

// reload is load, but never returns a version older than the known one, as a deposed leader of the store might.
func (s *store) reload(ctx context.Context, known *record) (*record, error) {
	r, err := s.load(ctx, known.ID)
	if err == nil && r.revision < known.revision {
		return nil, errors.New("the store's leader is behind")
	}
	return r, err
}

// lookUp is load for an id that a user or a worker has named. It fails with kv.ErrTooManyMisses if they name many wrong ones.
// It returns only the latest version, so that a task which has ended never looks unfinished again.
func (s *store) lookUp(ctx context.Context, id, asker string) (*record, error) {
	misses, ok := s.misses.Get(asker)
	if !ok {
		misses = rate.NewLimiter(missesPerSecond, missBurst)
		s.misses.Add(asker, misses)
	}
	r, err := s.read(ctx, id, misses)
	if err != nil || r.Phase.isFinal() {
		return r, err
	}
	latest, err := s.records.Confirm(ctx, kv.Entry{Key: id, Revision: r.revision})
	if err != nil || latest.Revision == r.revision {
		return r, err
	}
	return s.take(latest)
}

func (s *store) read(ctx context.Context, id string, misses *rate.Limiter) (*record, error) {
	if !taskID.MatchString(id) {
		return nil, errUnknown
	}
	entry, err := s.records.ReadCertain(ctx, id, misses)
	if err != nil {
		return nil, err
	}
	return s.take(entry)
}

// take decodes an entry that was just read. If it shows a write that was never confirmed, it does what follows that.
func (s *store) take(entry kv.Entry) (*record, error) {
	r, err := decode(entry)
	if err != nil {
		return nil, err
	}
	if saved, ok := s.unconfirmed.Peek(r.Write); ok && s.unconfirmed.Remove(r.Write) {
		saved()
	}
	return r, nil
}

// loadBody fetches the record's body, if that is only in the object store.
func (s *store) loadBody(ctx context.Context, r *record) (err error) {
	if r.body == nil && r.Blob != "" {
		r.body, err = s.blobs.Get(ctx, r.Blob)
	}
	return err
}

// create stores a new task.
func (s *store) create(ctx context.Context, r *record) error { return s.save(ctx, &record{}, r) }

// save replaces one version of a task with the next, or fails with kv.ErrConflict.
func (s *store) save(ctx context.Context, old, next *record) error {
	if !old.Phase.isFinal() {
		next.Updated = time.Now()
		next.Expires = next.due().Add(s.keep)
		if next.Phase.isFinal() {
			next.Expires = next.Updated.Add(s.keep)
			_ = s.loadBody(ctx, old) // For the call's record, which can do without it.
		}
	}
	next.Write = bus.NewID()
	if next.Blob == "" && len(next.body) > maxInline {
		name := next.ID + "." + next.Write
		if err := s.blobs.Put(ctx, name, next.body); err != nil {
			return err
		}
		next.Blob = name
	}
	if err := s.addToIndex(ctx, old, next); err != nil {
		return err
	}
	var ended *call.Record
	if next.Phase.isFinal() && !old.Phase.isFinal() {
		ended = new(next.callRecord(old.request()))
	}
	err := s.write(ctx, old.revision, next)
	if errors.Is(err, errMaybeStored) {
		s.awaitConfirmation(*old, *next, ended)
	} else if err == nil {
		s.saved(old, next, ended)
	}
	return err
}

// awaitConfirmation has saved called if a later read shows that the write took effect. It keeps no large body meanwhile.
func (s *store) awaitConfirmation(old, next record, ended *call.Record) {
	if ended != nil && old.Size > maxInline {
		ended.Arguments, ended.Failure = nil, ""
	}
	old.body, next.body = nil, nil
	s.unconfirmed.Add(next.Write, func() { s.saved(&old, &next, ended) })
}

// saved follows each write that has taken effect, at the edge that made it. Ended is nil unless the write has ended the task.
func (s *store) saved(old, next *record, ended *call.Record) {
	if old.Index != "" && old.Index != next.Index {
		s.index.Drop(old.Index)
	}
	s.quotas.charge(old, next)
	if ended != nil {
		s.observe(*ended)
	}
	if old.revision != 0 {
		s.peers.Announce(topicChanged, []byte(next.ID))
	}
	if next.Phase == phaseQueued {
		s.peers.Announce(topicQueued, []byte(next.Job.Service))
	}
}

func (s *store) write(ctx context.Context, revision uint64, r *record) (err error) {
	value := bus.AppendHead(make([]byte, 0, 1024), r)
	if r.Blob == "" {
		value = append(value, r.body...)
	}
	r.revision, err = s.records.WriteFor(ctx, r.ID, value, revision, time.Until(r.Expires))
	if errors.Is(err, kv.ErrFull) {
		return err
	}
	if errors.Is(err, kv.ErrConflict) { // The conflict may be with this very write, whose receipt was lost.
		var stored *record
		stored, err = s.load(ctx, r.ID)
		switch {
		case err == nil && stored.Write == r.Write:
			r.revision = stored.revision
		case err == nil, errors.Is(err, errUnknown):
			return kv.ErrConflict
		}
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errMaybeStored, err)
	}
	return nil
}

// change applies an edit to a task, and again to each newer version that gets in between.
// It returns the task as it then is. An edit never sees a task that has ended.
func (s *store) change(ctx context.Context, r *record, edit func(*record) error) (*record, error) {
	for !r.Phase.isFinal() {
		next := *r
		err := edit(&next)
		if errors.Is(err, errUnchanged) {
			break
		}
		if err == nil {
			err = s.save(ctx, r, &next)
		}
		if !errors.Is(err, kv.ErrConflict) {
			return &next, err
		}
		r, err = s.reload(ctx, r)
		if err != nil {
			return nil, err
		}
	}
	return r, nil
}

// collectBlobs deletes the bodies, written before that time, that no task has any more. What it misses goes in a later round.
func (s *store) collectBlobs(ctx context.Context, before time.Time) {
	bucket, err := s.blobs.Bucket(ctx)
	if err != nil {
		return
	}
	objects, _ := bucket.List(ctx)
	for _, object := range objects {
		if object.ModTime.After(before) {
			continue
		}
		id, _, _ := strings.Cut(object.Name, ".")
		if r, err := s.load(ctx, id); errors.Is(err, errUnknown) || err == nil && r.Blob != object.Name {
			_ = bucket.Delete(ctx, object.Name)
		}
	}
}

// storeFailure words an error for a client.
func storeFailure(err error) error {
	if errors.Is(err, kv.ErrTooManyMisses) {
		return protocol.RateLimitedf(time.Second/missesPerSecond, "you have asked for too many tasks that do not exist, and this seems to be another")
	}
	return kv.Failure("task", err)
}
