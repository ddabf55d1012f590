package host

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// answerTime is how long a person is expected to take over a question.
	answerTime = 10 * time.Minute
	// TaskKeep is how long a server's own task stays parked with no request about it. It matches an edge's default limit for a task.
	TaskKeep = 24 * time.Hour
	// abandonTimeout bounds each Parked.Abandon.
	abandonTimeout = 2 * time.Second
)

// parkKind says how a client's later request names a parked call.
type parkKind int

const (
	byState  parkKind = iota // with its requestState, once
	byTaskID                 // with the id of the server's own task, any number of times
	parkKinds
)

// parkLimits bound the entries of each kind. Each user has a share.
var parkLimits = [parkKinds]int{byState: 4096, byTaskID: 16384}

// ErrNotParked is the answer to a requestState that continues no call.
var ErrNotParked = protocol.Errorf(protocol.CodeInvalidParams,
	"the requestState was used already, has expired or belongs to another request; start again without it")

var errParkingFull = protocol.Failuref(protocol.OutcomeUnknown,
	"too many calls wait for input, so this one was cancelled; it may have taken effect in part")

// Parking is an instance's table of parked calls: those that go on at the server between two requests of
// their client. Wrappers park and resume calls. The host lets the request that continues one past a drain
// and past the capacity gate, and delays the end of a drain for it.
//
//	 Park             answerTime passes
//	─────► awaited ─────────────────────► overdue
//	          │                              │
//	          ├── Resume, EndTask ───────────┤──► taken out
//	          ├── Abandon, Close, Keep ends ─┤──► abandoned
//	                                         └──► abandoned, if a new call needs the room
//
// An overdue call can still be continued, but no longer delays a drain.
// The zero Parking is ready for use, and safe for concurrent use.
type Parking struct {
	abandoning sync.WaitGroup

	mu      sync.Mutex
	entries map[parkKey]*parkEntry
	counts  [parkKinds]share.Counter[string] // by user
	claims  map[claim]struct{}
	closed  bool
}

// Parked is what a wrapper leaves in the table.
type Parked struct {
	// Value is what Resume returns.
	Value any
	// Keep is how long the call may stay. The default is 10 minutes.
	Keep time.Duration
	// Abandon ends the call at the server when no request can continue it any more.
	// It runs at most once, on a goroutine of its own, and must return when ctx ends.
	Abandon func(ctx context.Context)
}

type parkKey struct {
	kind  parkKind
	owner bus.Audience
	id    string
}

type parkEntry struct {
	Parked
	key parkKey
	// method and target are those of the request that was parked byState. Its retry must repeat them.
	method, target string
	since          time.Time
	expiry         *time.Timer
}

func (e *parkEntry) isOverdue() bool { return time.Since(e.since) > answerTime }

// Park keeps a call that is about to answer input_required, and returns the requestState that continues it.
// After an error nothing is parked, and the caller must end the call itself.
func (p *Parking) Park(call *Call, parked Parked) (requestState string, err error) {
	entry := &parkEntry{Parked: parked, key: parkKey{byState, call.Caller.Audience, call.Ref.String()}, method: call.Request.Method}
	entry.target, _ = call.Request.Target()
	return entry.key.id, p.add(entry)
}

// Resume takes out the parked call that a retry continues, if it was parked with a Value of type T.
// The type lets wrappers around one another each find only their own calls.
func Resume[T any](retry *Call) (value T, ok bool) {
	state := retry.Request.Text("requestState")
	if state == "" {
		return value, false
	}
	p := retry.Parking
	p.mu.Lock()
	defer p.mu.Unlock()
	entry := p.findLocked(parkKey{byState, retry.Caller.Audience, state}, retry.Request)
	if entry == nil {
		return value, false
	}
	value, ok = entry.Value.(T)
	if ok {
		p.removeLocked(entry)
	}
	return value, ok
}

// Abandon ends the owner's call that waits for this requestState, if there is one.
func (p *Parking) Abandon(owner bus.Audience, requestState string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if entry := p.entries[parkKey{byState, owner, requestState}]; entry != nil {
		p.abandonLocked(entry)
	}
}

// ParkTask records that the owner follows a server's own task by its id. Each request about the task makes it awaited again.
// Such a client needs no entry to reach the task while the instance serves. So a task
// that finds no room or expires is only forgotten, and cancel runs on Close alone.
func (p *Parking) ParkTask(owner bus.Audience, taskID string, cancel func(ctx context.Context)) {
	_ = p.add(&parkEntry{Parked: Parked{Keep: TaskKeep, Abandon: cancel}, key: parkKey{byTaskID, owner, taskID}})
}

// EndTask takes out a task that has ended.
func (p *Parking) EndTask(owner bus.Audience, taskID string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if entry := p.entries[parkKey{byTaskID, owner, taskID}]; entry != nil {
		p.removeLocked(entry)
	}
}

// Close abandons every call, and waits until that is done. Nothing can be parked afterwards.
func (p *Parking) Close() {
	p.mu.Lock()
	p.closed = true
	for _, entry := range p.entries {
		p.abandonLocked(entry)
	}
	p.mu.Unlock()
	p.abandoning.Wait()
}

// isAwaited reports whether a parked call is being continued, or is likely to be.
func (p *Parking) isAwaited() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, entry := range p.entries {
		if !entry.isOverdue() {
			return true
		}
	}
	return len(p.claims) > 0
}

// add replaces an entry with the same key.
func (p *Parking) add(entry *parkEntry) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return errDrainOver
	}
	if earlier := p.entries[entry.key]; earlier != nil {
		p.removeLocked(earlier)
	}
	if !p.takeRoomLocked(entry.key) {
		return errParkingFull
	}
	if p.entries == nil {
		p.entries, p.claims = map[parkKey]*parkEntry{}, map[claim]struct{}{}
	}
	p.entries[entry.key] = entry
	entry.since = time.Now()
	entry.expiry = time.AfterFunc(cmp.Or(entry.Keep, answerTime), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.entries[entry.key] == entry {
			p.expireLocked(entry)
		}
	})
	return nil
}

// takeRoomLocked counts one more entry. At a limit, the longest overdue entry that counts against that limit gives way.
func (p *Parking) takeRoomLocked(key parkKey) bool {
	count, most, user := &p.counts[key.kind], parkLimits[key.kind], key.owner.User
	fits := share.Fair(user, most)
	if count.Take(user, 1, fits) {
		return true
	}
	userIsFull := !share.IsWithin(user, count.Held(user)+1, most)
	var oldest *parkEntry
	for other, entry := range p.entries {
		makesRoom := other.kind == key.kind && (!userIsFull || other.owner.User == user)
		if makesRoom && (oldest == nil || entry.since.Before(oldest.since)) {
			oldest = entry
		}
	}
	if !oldest.isOverdue() {
		return false
	}
	p.expireLocked(oldest)
	return count.Take(user, 1, fits)
}

// findLocked returns the entry of that key, if the request can continue it.
func (p *Parking) findLocked(key parkKey, request *protocol.Message) *parkEntry {
	entry := p.entries[key]
	if entry == nil || key.kind == byTaskID {
		return entry
	}
	if target, _ := request.Target(); request.Method != entry.method || target != entry.target {
		return nil
	}
	return entry
}

func (p *Parking) removeLocked(entry *parkEntry) {
	entry.expiry.Stop()
	delete(p.entries, entry.key)
	p.counts[entry.key.kind].Release(entry.key.owner.User, 1)
}

func (p *Parking) expireLocked(entry *parkEntry) {
	if entry.key.kind == byTaskID {
		p.removeLocked(entry)
	} else {
		p.abandonLocked(entry)
	}
}

func (p *Parking) abandonLocked(entry *parkEntry) {
	p.removeLocked(entry)
	p.abandoning.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), abandonTimeout)
		defer cancel()
		entry.Abandon(ctx)
	})
}
