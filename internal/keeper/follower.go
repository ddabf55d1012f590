package keeper

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/backoff"
	"github.com/weft-mcp/weft/internal/embedded"
	"github.com/weft-mcp/weft/internal/throttle"
)

const (
	// A ledger is made anew when it has grown by its first length, and by at least minGrowth entries.
	minGrowth = 100_000
	maxUnsent = 256 * entrySize
)

// follower checks one stream against its ledger whenever JetStream has started, and otherwise keeps that ledger current.
type follower struct {
	conn   *bus.Conn
	js     jetstream.JetStream
	store  *embedded.Store
	stream string
	path   string
	seldom *slog.Logger
	// tried is closed when the first check has ended, or failed.
	tried     chan struct{}
	markTried func()

	mu    sync.Mutex
	state progress
	moved chan struct{} // closed and replaced when state changes
}

type progress struct {
	// checked is the opening of the store in which the stream was last checked.
	checked embedded.Opening
	// listed is how far the ledger goes, while isListing.
	listed    uint64
	isListing bool
}

func (p progress) isChecked() bool { return p.checked.Context != nil && p.checked.Err() == nil }

func newFollower(conn *bus.Conn, js jetstream.JetStream, store *embedded.Store, stream string) *follower {
	f := &follower{
		conn: conn, js: js, store: store, stream: stream, path: filepath.Join(store.Dir(), ledgerFolder, stream),
		seldom: throttle.Logger(conn.Log, time.Minute), tried: make(chan struct{}), moved: make(chan struct{}),
	}
	f.markTried = sync.OnceFunc(func() { close(f.tried) })
	return f
}

func (f *follower) progress() (progress, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state, f.moved
}

func (f *follower) advance(state progress) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.moved)
	f.state, f.moved = state, make(chan struct{})
}

// await waits a moment until the stream is checked and its ledger has a revision. It reports whether the stream is
// checked, since before that a record may be an old one. A ledger that is behind is no reason to refuse anything.
func (f *follower) await(ctx context.Context, revision uint64) bool {
	var patience <-chan time.Time
	for {
		state, moved := f.progress()
		if state.isChecked() && (!state.isListing || state.listed >= revision) {
			return true
		}
		if patience == nil {
			patience = time.After(time.Second)
		}
		select {
		case <-moved:
		case <-patience:
			return state.isChecked()
		case <-ctx.Done():
			return false
		}
	}
}

func (f *follower) run(ctx context.Context) {
	delay := backoff.Delay{Min: retryInterval, Max: time.Minute}
	for ctx.Err() == nil {
		opening, began := f.store.Opening(), time.Now()
		round, cancel := context.WithCancel(ctx)
		detach := context.AfterFunc(opening, cancel)
		err := f.follow(round, opening)
		f.markTried()
		if time.Since(began) > delay.Max {
			delay.Reset()
		}
		if err != nil && round.Err() == nil {
			if f.store.Probe() == nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
				f.seldom.Warn("cannot keep the ledger of a stream just now", "stream", f.stream, "cause", err)
			}
			delay.Wait(round)
		}
		if opening.Err() != nil {
			delay.Reset()
		}
		detach()
		cancel()
	}
}

// follow writes a new ledger, and adds to it until that is long. The first time in an opening, it checks the stream.
func (f *follower) follow(ctx context.Context, opening embedded.Opening) error {
	state, _ := f.progress()
	mustCheck := !state.isChecked()
	stream, old, err := f.open(ctx, mustCheck)
	if err != nil {
		return err
	}
	feed, err := openFeed(ctx, stream)
	if err != nil {
		return err
	}
	defer feed.close(ctx)
	records, end, err := feed.catchUp(ctx)
	if err == nil && mustCheck {
		records, err = f.check(ctx, stream, old, records, end, opening.Began)
	}
	if err != nil {
		return err
	}
	f.markTried()
	f.advance(progress{checked: opening, isListing: mustCheck})
	defer f.advance(progress{checked: opening})
	file, err := createLedger(f.path, stream.CachedInfo().Config, append(entriesOf(records), feed.last))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	f.advance(progress{opening, feed.last.revision, true})

	for room := max(len(records), minGrowth); room > 0; room-- {
		r, hasMore, err := feed.next(ctx)
		if err != nil {
			return err
		}
		file.add(r.entry)
		if hasMore && room > 1 && len(file.pending) < maxUnsent {
			continue
		}
		if err := file.flush(); err != nil {
			return err
		}
		f.advance(progress{opening, r.revision, true})
	}
	return nil
}

// open returns the stream and, for a check, its ledger, which is nil if it has none.
func (f *follower) open(ctx context.Context, mustCheck bool) (stream jetstream.Stream, old *ledger, err error) {
	stream, err = f.js.Stream(ctx, f.stream)
	isMissing := errors.Is(err, jetstream.ErrStreamNotFound)
	if !mustCheck {
		isOpen := f.store.Problem() == nil
		if state, _ := f.progress(); isMissing && isOpen && state.isChecked() { // An operator has deleted it.
			_ = os.Remove(f.path)
		}
		return stream, nil, err
	}
	data, readErr := os.ReadFile(f.path)
	if readErr != nil {
		return stream, nil, errors.Join(err, unlessGone(readErr))
	}
	old = parseLedger(data)
	if isMissing && old != nil {
		stream, err = f.remake(ctx, old)
	}
	return stream, old, err
}

func entriesOf(records []record) []entry {
	entries := make([]entry, len(records), len(records)+1)
	for i, r := range records {
		entries[i] = r.entry
	}
	return entries
}
