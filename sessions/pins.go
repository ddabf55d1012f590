package sessions

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/encoding/json"
	"golang.org/x/sync/singleflight"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/protocol"
)

const topicPin = "pin"

// Pins keep each isolated caller on the instance that holds its state, whichever edge it uses.
type Pins struct {
	bucket   *kv.Store
	sessions *Store
	edges    *edges.Group
	cache    *recent.Shared[pinKey, *cachedPin]
	unstored *unstored
	reading  singleflight.Group
	recheck  chan pinKey
}

// Instances is what Resolve needs to know about the instances of a service.
type Instances struct {
	// Find returns an instance that this edge hears and that may keep its callers, or nil.
	Find func(id string) *bus.Target
	// IsLost reports whether the callers of one that Find lacks, pinned at that time, may move. Another edge may still reach it.
	IsLost func(id string, pinned time.Time) bool
	// Choose returns one for a caller that has none, or nil. Without the store to decide between edges, all must choose alike.
	Choose func(alike bool) *bus.Target
}

type cachedPin struct {
	// An instance that this edge has given up and heard again has a new Target. Its callers may have moved meanwhile.
	target     *bus.Target
	checked    time.Time
	recheckAt  atomic.Int64 // Unix seconds
	stallUntil atomic.Int64 // Unix milliseconds
}

type pinKey struct {
	Service string `json:"service"`
	bus.Audience
}

func weighPin(key pinKey, _ *cachedPin) (user string, size int) { return key.User, 1 }

func (k pinKey) inStore() string { return k.Service + "." + protocol.Digest(protocol.Marshal(k)) }

type pinRecord struct {
	Format   int    `json:"v"`
	Instance string `json:"instance"`
}

// storedPin has no instance if the pin is missing or damaged, and is then written anew.
type storedPin struct {
	instance string
	revision uint64
	written  time.Time
	read     time.Time
}

// OpenPins returns the fabric's pins. Run keeps those in use from expiring.
func OpenPins(ctx context.Context, conn *bus.Conn, peers *edges.Group, sessions *Store) (*Pins, error) {
	bucket, err := kv.New(conn, "pins", maxIdle)
	if err != nil {
		return nil, err
	}
	p := &Pins{bucket: bucket, sessions: sessions, edges: peers, cache: recent.NewShared(cacheSize, weighPin), recheck: make(chan pinKey, 4096)}
	p.unstored = newUnstored(peers, func(n note) { p.cache.Remove(n.pinKey) })
	peers.On(topicPin, func(moved []byte, done func()) {
		var key pinKey
		if json.Unmarshal(moved, &key) == nil {
			p.cache.Remove(key)
		}
		done()
	})
	return p, bucket.Open(ctx)
}

// Resolve returns the owner's instance of a service, and pins an owner that has none. It returns nil if the caller must wait.
func (p *Pins) Resolve(ctx context.Context, service string, owner bus.Audience, among Instances) (*bus.Target, error) {
	key := pinKey{service, owner}
	if pin, ok := p.cache.Get(key); ok && among.Find(pin.target.Instance) == pin.target && p.holds(ctx, key, pin) {
		return pin.target, nil
	}
	for range maxAttempts {
		stored, err := p.readCurrent(ctx, key)
		if err != nil && !kv.IsOutOfOrder(err) {
			return nil, err
		}
		stored = p.withNote(key, stored)
		if target := among.Find(stored.instance); target != nil {
			p.remember(key, target, stored)
			return target, nil
		}
		if stored.instance != "" && !among.IsLost(stored.instance, stored.written) {
			return nil, nil
		}
		target, err := p.move(ctx, key, stored, among)
		if !errors.Is(err, kv.ErrConflict) {
			return target, err
		}
	}
	return nil, kv.ErrConflict
}

// holds reports whether a cached pin may be used. It asks the store only if this edge may have missed a move.
func (p *Pins) holds(ctx context.Context, key pinKey, pin *cachedPin) bool {
	now := time.Now()
	if now.Sub(pin.checked) < freshFor || !p.edges.MissedEventsSince(pin.checked, now) {
		p.scheduleRecheck(key, pin, now)
		return true
	}
	if !p.edges.Roster.HasCountedSince(pin.checked) {
		return false
	}
	// No edge had a reason to move it, so calls need not wait for a store that has no leader.
	if now.UnixMilli() < pin.stallUntil.Load() {
		return true
	}
	patience, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	stored, err := p.read(patience, key, p.bucket.ReadCurrent)
	if err != nil {
		pin.stallUntil.Store(time.Now().Add(freshFor).UnixMilli())
		return true
	}
	// A pin that the store has lost holds, and is written again.
	stored = p.withNote(key, stored)
	if stored.instance != "" && stored.instance != pin.target.Instance {
		return false
	}
	p.remember(key, pin.target, stored)
	return true
}

// move replaces a pin that is missing or lost. When it returns, the live edges know.
func (p *Pins) move(ctx context.Context, key pinKey, old storedPin, among Instances) (*bus.Target, error) {
	target, began := among.Choose(false), time.Now()
	if target == nil {
		return nil, nil
	}
	err := p.write(ctx, key, target.Instance, old.revision)
	switch {
	case err == nil && old.instance == "":
		p.edges.Announce(topicPin, protocol.Marshal(key))
	case err == nil:
		p.edges.Broadcast(ctx, topicPin, protocol.Marshal(key))
	case errors.Is(err, kv.ErrConflict) || !p.mayNote(ctx):
		return nil, err
	default:
		target = among.Choose(true)
		p.unstored.put(ctx, noteKey{pinKey: key}, target.Instance, old.written)
		return target, nil
	}
	p.remember(key, target, storedPin{written: began, read: began})
	return target, nil
}

// mayNote reports whether a write that has failed may become a note, which only works if every edge gets it.
func (p *Pins) mayNote(ctx context.Context) bool {
	return ctx.Err() == nil && p.edges.InTouch() && !p.edges.IsSplit()
}

// withNote returns the pin that counts: the stored one, or a later one that the store has not taken.
func (p *Pins) withNote(key pinKey, stored storedPin) storedPin {
	if n, ok := p.unstored.get(noteKey{pinKey: key}); ok && n.Made.After(stored.written) {
		stored.instance, stored.written = n.Instance, n.Made
	}
	return stored
}

// Record notes that a session uses an instance of a service. It reports true, once, if the session had used another.
func (p *Pins) Record(ctx context.Context, session *Session, service, instance string) (hasMoved bool, err error) {
	key := noteKey{pinKey{service, bus.Audience{Session: session.ID}}, true}
	previous := session.Instances[service]
	n, isNoted := p.unstored.get(key)
	if isNoted {
		previous = n.Instance
	}
	if previous == instance {
		return false, nil
	}
	if !isNoted {
		stored, err := p.sessions.RecordInstance(ctx, session.ID, service, instance)
		if err == nil {
			return stored != "" && stored != instance, nil
		}
		// A write that was not confirmed may yet take effect, so a move is told now or never.
		if errors.Is(err, ErrEnded) || previous == "" && !p.mayNote(ctx) {
			return false, err
		}
	}
	p.unstored.put(ctx, key, instance, n.Made)
	return previous != "", nil
}

// readCurrent shares one read among concurrent calls, since on a cluster it costs a write.
func (p *Pins) readCurrent(ctx context.Context, key pinKey) (storedPin, error) {
	shared, err, _ := p.reading.Do(key.inStore(), func() (any, error) {
		// One caller's cancellation must not fail the others. The store bounds its own waits.
		return p.read(context.WithoutCancel(ctx), key, p.bucket.ReadCurrent)
	})
	stored, _ := shared.(storedPin)
	return stored, err
}

func (p *Pins) read(ctx context.Context, key pinKey, read func(context.Context, string) (kv.Entry, error)) (storedPin, error) {
	began := time.Now()
	entry, err := read(ctx, key.inStore())
	if err != nil && !errors.Is(err, kv.ErrNotFound) {
		return storedPin{read: began}, err
	}
	var pin pinRecord
	_ = json.Unmarshal(entry.Value, &pin)
	return storedPin{pin.Instance, entry.Revision, entry.Written, began}, nil
}

func (p *Pins) write(ctx context.Context, key pinKey, instance string, revision uint64) error {
	_, err := p.bucket.Write(ctx, key.inStore(), protocol.Marshal(pinRecord{formatVersion, instance}), revision)
	return err
}

func (p *Pins) remember(key pinKey, target *bus.Target, stored storedPin) {
	pin := &cachedPin{target: target, checked: stored.read}
	pin.recheckAt.Store(stored.written.Add(recheckAfter).Unix())
	p.cache.Add(key, pin)
	p.scheduleRecheck(key, pin, time.Now())
}

// scheduleRecheck hands the pin to Run if it is due for a check.
func (p *Pins) scheduleRecheck(key pinKey, pin *cachedPin, now time.Time) {
	if now.Unix() > pin.recheckAt.Load() {
		select {
		case p.recheck <- key:
			pin.recheckAt.Store(now.Add(recheckAfter).Unix())
		default:
		}
	}
}

// Run checks the pins in use against the store, off the path of their calls, and stores the notes, until ctx ends.
func (p *Pins) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { p.unstored.run(ctx, p.storeNote) })
	for {
		select {
		case <-ctx.Done():
			return
		case key := <-p.recheck:
			p.renew(ctx, key, time.Now())
		}
	}
}

func (p *Pins) storeNote(ctx context.Context, n note) error {
	if n.InSession {
		_, err := p.sessions.RecordInstance(ctx, n.Session, n.Service, n.Instance)
		return err
	}
	stored, err := p.read(ctx, n.pinKey, p.bucket.Read)
	if err != nil || stored.instance == n.Instance || stored.written.After(n.Made) {
		return err
	}
	return p.write(ctx, n.pinKey, n.Instance, stored.revision)
}

// renew writes a pin again if it is old or gone from the store. After a failure the cached pin goes on serving, and is checked again later.
func (p *Pins) renew(ctx context.Context, key pinKey, now time.Time) {
	stored, err := p.read(ctx, key, p.bucket.Read)
	stored = p.withNote(key, stored)
	switch pin, isCached := p.cache.Peek(key); {
	case err != nil || !isCached:
	case stored.instance != "" && stored.instance != pin.target.Instance:
		p.cache.Remove(key) // This edge has missed the event that it moved.
	case stored.instance == "" || now.Sub(stored.written) > renewAfter:
		_ = p.write(ctx, key, pin.target.Instance, stored.revision)
	}
}
