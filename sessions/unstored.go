package sessions

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/protocol"
)

const (
	topicNotes = "pin-notes"
	// topicWantNotes comes from an edge that is new or was away, and makes every edge repeat its notes.
	topicWantNotes = "pin-notes-wanted"
	storeInterval  = time.Second
	notesAtOnce    = 256
)

// note is a write that the store has not taken, as when its disk is full.
type note struct {
	noteKey
	Instance string    `json:"instance"`
	Made     time.Time `json:"made"`
}

type noteKey struct {
	pinKey
	// InSession says that the note is no pin, but the entry in Session.Instances of the key's session.
	InSession bool `json:"in_session,omitempty"`
}

// unstored keeps notes in the memory of every edge until the store takes them. Of two for one key, the later counts.
type unstored struct {
	edges *edges.Group
	// onNote must not block.
	onNote func(note)

	mu    sync.Mutex
	notes *simplelru.LRU[noteKey, note]
}

func newUnstored(peers *edges.Group, onNote func(note)) *unstored {
	u := &unstored{edges: peers, onNote: onNote, notes: recent.New[noteKey, note](cacheSize)}
	peers.On(topicNotes, func(event []byte, done func()) {
		defer done()
		var notes []note
		_ = json.Unmarshal(event, &notes) // What is damaged has no notes.
		for _, n := range notes {
			if u.add(n) {
				u.onNote(n)
			}
		}
	})
	peers.On(topicWantNotes, func(_ []byte, done func()) {
		defer done()
		for notes := range slices.Chunk(u.all(), notesAtOnce) {
			peers.Announce(topicNotes, protocol.Marshal(notes))
		}
	})
	peers.Announce(topicWantNotes, nil)
	return u
}

func (u *unstored) add(n note) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if known, ok := u.notes.Peek(n.noteKey); ok && !n.Made.After(known.Made) {
		return false
	}
	u.notes.Add(n.noteKey, n)
	return true
}

func (u *unstored) get(key noteKey) (note, bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.notes.Get(key)
}

func (u *unstored) all() []note {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.notes.Values()
}

func (u *unstored) remove(n note) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if known, _ := u.notes.Peek(n.noteKey); known.Made.Equal(n.Made) {
		u.notes.Remove(n.noteKey)
	}
}

// put gives every edge a note that replaces what was written at that time, whatever the clocks say.
func (u *unstored) put(ctx context.Context, key noteKey, instance string, replaces time.Time) {
	made := slices.MaxFunc([]time.Time{time.Now(), replaces.Add(time.Millisecond)}, time.Time.Compare)
	u.edges.Broadcast(ctx, topicNotes, protocol.Marshal([]note{{key, instance, made}}))
}

// run fetches the notes that this edge has missed, and passes all to store, which may find that another edge was faster.
func (u *unstored) run(ctx context.Context, store func(context.Context, note) error) {
	for last := time.Now(); pause.For(ctx, storeInterval); {
		now := time.Now()
		if u.edges.MissedEventsSince(last, now) {
			u.edges.Announce(topicWantNotes, nil)
		}
		last = now
		for _, n := range u.all() {
			if err := store(ctx, n); err == nil || errors.Is(err, ErrEnded) {
				u.remove(n)
			} else if !errors.Is(err, kv.ErrConflict) {
				break
			}
		}
	}
}
