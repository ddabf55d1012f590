package keeper

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/weft-mcp/weft/internal/embedded"
)

const (
	// blockFolder holds a stream's records, in files that end in .blk.
	blockFolder = "msgs"
	maxWaiting  = 16_384
	// idleSync is how soon a sync follows what nats-server does by itself, such as compacting a block whose records have expired.
	idleSync = time.Second
)

// syncer puts one stream on the disk when edges ask for it. nats-server can sync only every write of all streams, one by
// one. But it hands a record to the system before it acknowledges it, so one sync of its files covers all who are waiting.
type syncer struct {
	store    *embedded.Store
	stream   string
	follower *follower // nil for another fabric's stream
	requests chan syncRequest

	// files has each file of the stream, by its path, as it was just before its last sync.
	files map[string]fs.FileInfo
}

type syncRequest struct {
	msg      *nats.Msg
	revision uint64
}

func newSyncer(store *embedded.Store, stream string, f *follower) *syncer {
	return &syncer{store: store, stream: stream, follower: f, requests: make(chan syncRequest, maxWaiting)}
}

// add drops a request that does not fit, since its edge asks again.
func (s *syncer) add(msg *nats.Msg, revision uint64) {
	select {
	case s.requests <- syncRequest{msg, revision}:
	default:
	}
}

func (s *syncer) run(ctx context.Context) {
	idle := time.NewTicker(idleSync)
	defer idle.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-idle.C:
			if s.store.Problem() == nil {
				_ = s.sync()
			}
		case first := <-s.requests:
			s.serve(ctx, first)
		}
	}
}

// serve answers a request, and all that have queued behind it.
func (s *syncer) serve(ctx context.Context, first syncRequest) {
	batch, newest := []*nats.Msg{first.msg}, first.revision
	for range len(s.requests) {
		next := <-s.requests
		batch, newest = append(batch, next.msg), max(newest, next.revision)
	}
	err := s.sync()
	if err == nil && s.follower != nil && !s.follower.await(ctx, newest) {
		err = s.store.Problem()
		if err == nil { // The check of the stream is still under way, so the edges ask again.
			return
		}
	}
	for _, msg := range batch {
		answer(msg, err)
	}
}

func (s *syncer) sync() error {
	dirs, err := s.store.StreamDirs(s.stream)
	files := make(map[string]fs.FileInfo, len(s.files))
	for _, dir := range dirs {
		err = errors.Join(err, s.syncStream(dir, files))
	}
	if err != nil {
		s.store.Fail(err)
		return s.store.Problem()
	}
	s.files = files
	return nil
}

func (s *syncer) syncStream(dir string, files map[string]fs.FileInfo) error {
	hasNew, err := s.syncFolder(filepath.Join(dir, blockFolder), files)
	if err != nil || !hasNew {
		return err
	}
	// A stream that has a new block may be new itself: its configuration, its folder, and those above it up to the data directory.
	if _, err := s.syncFolder(dir, map[string]fs.FileInfo{}); err != nil {
		return err
	}
	for last := filepath.Dir(filepath.Clean(s.store.Dir())); dir != last && dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
		if err := syncDir(dir); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

// syncFolder syncs the files that have changed, and enters all in files. If one is new or replaced, it syncs the folder too, and says so.
func (s *syncer) syncFolder(dir string, files map[string]fs.FileInfo) (hasNew bool, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return false, unlessGone(err)
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		// nats-server rebuilds its .db files from the blocks.
		if kind := filepath.Ext(path); entry.IsDir() || kind == ".db" || kind == ".tmp" {
			continue
		}
		now, err := entry.Info()
		if err == nil {
			before := s.files[path]
			isSame := before != nil && os.SameFile(before, now)
			files[path], hasNew = now, hasNew || !isSame
			if !isSame || before.Size() != now.Size() || !before.ModTime().Equal(now.ModTime()) || runtime.GOOS == "windows" {
				err = syncFile(path)
			}
		}
		if unlessGone(err) != nil {
			return false, err
		}
	}
	if hasNew {
		err = unlessGone(syncDir(dir))
	}
	return hasNew, err
}

// unlessGone drops the error for a file that nats-server has just removed.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// syncFile goes through a Root, since on Windows only that lets nats-server remove or replace the file meanwhile.
func syncFile(path string) error {
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	file, err := root.OpenFile(filepath.Base(path), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func syncDir(path string) error {
	if runtime.GOOS == "windows" { // It has no such call.
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
