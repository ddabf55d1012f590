package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// damagedFolder takes the folders of streams that nats-server cannot open.
const damagedFolder = "damaged"

// report shows a loss until the edge ends.
func (f *follower) report(what string) {
	problem := fmt.Errorf("the store was damaged: %s %s", f.stream, what)
	if f.conn.StoreTrouble.Set("damage "+f.stream, problem) {
		f.conn.Log.Error("the store was damaged", "stream", f.stream, "finding", "it "+what, "data", f.store.Dir())
	}
}

// remake makes a stream that has a ledger, but that nats-server has not opened. Blocks that are still in its folder become part of it.
func (f *follower) remake(ctx context.Context, old *ledger) (jetstream.Stream, error) {
	if err := f.store.Probe(); err != nil {
		return nil, err
	}
	if old.config == nil {
		f.report("cannot be opened, and its ledger is damaged, so records may be lost")
		return nil, jetstream.ErrStreamNotFound
	}
	_, err := f.js.CreateStream(ctx, *old.config)
	const cannotOpenFiles = 10049
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == cannotOpenFiles && f.store.Probe() == nil {
		if err := f.setAside(); err != nil {
			return nil, err
		}
		_, err = f.js.CreateStream(ctx, *old.config)
	}
	if err != nil {
		return nil, err
	}
	f.conn.Log.Warn("a stream could not be opened, and was made again", "stream", f.stream)
	return f.js.UpdateStream(ctx, *old.config) // Only this replaces a file of settings that is damaged.
}

func (f *follower) setAside() error {
	dirs, err := f.store.StreamDirs(f.stream)
	if err != nil || len(dirs) != 1 {
		return err
	}
	aside := filepath.Join(f.store.Dir(), damagedFolder, f.stream+time.Now().UTC().Format("-20060102T150405"))
	if err := os.MkdirAll(filepath.Dir(aside), 0o700); err != nil {
		return err
	}
	f.conn.Log.Error("moving the files of a damaged stream aside", "stream", f.stream, "to", aside)
	return os.Rename(dirs[0], aside)
}

// check reports what a stream has lost, and returns the records that stay. It deletes each record whose newer version is lost:
// a session that has ended must not come back, and a task that has started must not wait for its start again.
func (f *follower) check(ctx context.Context, stream jetstream.Stream, old *ledger, records []record, last uint64, opened time.Time) ([]record, error) {
	var found finding
	if old != nil {
		found = old.compare(entriesOf(records), last, stream.CachedInfo().Config.MaxAge, time.Now())
	}
	if bucket, isObjects := strings.CutPrefix(f.stream, "OBJ_"); isObjects && len(records) > 0 {
		broken, err := f.checkObjects(ctx, stream, bucket, records, opened)
		if err != nil {
			return nil, err
		}
		found.lost += broken
	}
	switch {
	case found.isCut:
		f.report("has lost its newest records, and so has its ledger; older versions may be back")
	case found.lost > 0:
		f.report(fmt.Sprintf("has lost %d of its records", found.lost))
	case old != nil && old.isDamaged:
		f.report("has a damaged ledger, so records may be lost")
	}
	for _, r := range records {
		if found.revived[r.revision] {
			if err := stream.Purge(ctx, jetstream.WithPurgeSubject(r.subject), jetstream.WithPurgeSequence(r.revision+1)); err != nil {
				return nil, err
			}
		}
	}
	return slices.DeleteFunc(records, func(r record) bool { return found.revived[r.revision] }), nil
}

// checkObjects deletes the objects from before the store was opened that lack chunks, and counts them.
// It also frees the chunks that belong to no object, which an upload leaves when it fills the disk.
func (f *follower) checkObjects(ctx context.Context, stream jetstream.Stream, name string, records []record, opened time.Time) (broken int, err error) {
	bucket, err := f.js.ObjectStore(ctx, name)
	if err != nil {
		return 0, err
	}
	objects, err := bucket.List(ctx)
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return 0, err
	}
	chunks := map[string]uint32{} // by subject
	for _, r := range records {
		if isChunk(r.subject) && r.written < opened.UnixNano() {
			chunks[r.subject]++
		}
	}
	maxAge := stream.CachedInfo().Config.MaxAge
	for _, object := range objects {
		subject := "$O." + name + ".C." + object.NUID
		// Chunks expire a little before their object does.
		if object.ModTime.Before(opened) && chunks[subject] < object.Chunks && (maxAge == 0 || time.Since(object.ModTime) < maxAge-time.Minute) {
			broken++
			_ = bucket.Delete(ctx, object.Name) // If it stays, the next start reports it again.
		}
		delete(chunks, subject)
	}
	for subject := range chunks {
		_ = stream.Purge(ctx, jetstream.WithPurgeSubject(subject)) // Those that stay only take room.
	}
	return broken, nil
}
