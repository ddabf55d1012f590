package tasks

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// rereadAfter is how long a cursor is trusted. A task may have ended meanwhile, or lost the right to what it waits for.
	rereadAfter = time.Minute
	// maxWaiters bounds a cursor's memory. Tasks beyond it are read again in each scan.
	maxWaiters = 100_000
)

var errFull = errors.New("the service has no room")

// queueCursor is what an edge remembers of a service's queue. With it, a scan of tasks
// that are all blocked costs one question to the service, and no reading of the store.
type queueCursor struct {
	// refused has, oldest first, the tasks that a worker has turned away. They go before the rest.
	refused []waiter
	// waiting has, in the index's order, the tasks up to the revision through that could not start.
	waiting []waiter
	through uint64
	begun   time.Time
	// fullUsers are those for whom the latest scan found no room. It passes over their tasks without reading them.
	fullUsers map[string]bool
}

type waiter struct {
	key     string    // in the index
	user    string    // once the task has been read
	blocker string    // from mustWait; without one, each scan tries the task
	created time.Time // of one that was refused
}

func (c *queueCursor) isEmpty() bool { return len(c.refused)+len(c.waiting) == 0 }

func (c *queueCursor) putFirst(refused []waiter) {
	c.refused = append(c.refused, refused...)
	slices.SortStableFunc(c.refused, func(a, b waiter) int { return a.created.Compare(b.created) })
	c.refused = c.refused[:min(len(c.refused), maxWaiters)]
}

// scanQueue starts the queued tasks of a service, oldest first. It fails with errFull once mustStop has said so.
func (s *scheduler) scanQueue(ctx context.Context, service string, cursor *queueCursor, mustStop func() bool) error {
	if now := time.Now(); now.Sub(cursor.begun) > rereadAfter || s.peers.MissedEventsSince(cursor.begun, now) {
		*cursor = queueCursor{refused: cursor.refused, begun: now}
	}
	// Room that comes up in mid-scan belongs to the tasks that were passed over, and so to the next scan.
	hasStopped := false
	isStopped := func() bool {
		hasStopped = hasStopped || mustStop()
		return hasStopped
	}
	cursor.fullUsers = map[string]bool{}
	blocked := s.stillBlocked(ctx, service, slices.Concat(cursor.refused, cursor.waiting))
	tryAll := func(waiters []waiter) []waiter {
		kept := waiters[:0]
		for _, w := range waiters {
			if blocked[w.blocker] || isStopped() || s.try(ctx, cursor, &w) {
				kept = append(kept, w)
			}
		}
		return kept
	}
	cursor.refused = tryAll(cursor.refused)
	cursor.waiting = tryAll(cursor.waiting)

	after, fits := cursor.through, true
	for !isStopped() {
		entry, err := s.runner.store.index.Next(ctx, kindQueued+"."+service+".>", after)
		if errors.Is(err, kv.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		if w := (waiter{key: entry.Key}); len(entry.Value) > 0 && s.try(ctx, cursor, &w) {
			fits = len(cursor.waiting) < maxWaiters
			if fits {
				cursor.waiting = append(cursor.waiting, w)
			}
		}
		after = entry.Revision
		if fits {
			cursor.through = after
		}
	}
	return errFull
}

// stillBlocked returns the waiters' blockers that the service has not cleared.
func (s *scheduler) stillBlocked(ctx context.Context, service string, waiters []waiter) map[string]bool {
	blocked := map[string]bool{}
	for _, w := range waiters {
		if w.blocker != "" {
			blocked[w.blocker] = true
		}
	}
	for _, blocker := range s.runner.workers.cleared(ctx, service, slices.Collect(maps.Keys(blocked))) {
		delete(blocked, blocker)
	}
	return blocked
}

// try starts a task if it can, and reports whether it still waits.
func (s *scheduler) try(ctx context.Context, cursor *queueCursor, w *waiter) bool {
	if w.user != "" && s.isFull(cursor, w) {
		return true
	}
	err := s.dequeue(ctx, cursor, w)
	wait, waits := errors.AsType[mustWait](err)
	w.blocker = wait.blocker
	switch {
	case err == nil, errors.Is(err, errStale):
		return false
	case !waits && !errors.Is(err, errEarly) && !errors.Is(err, kv.ErrConflict) && ctx.Err() == nil:
		s.log.Warn("cannot start a queued task yet", "service", parseIndexKey(w.key).owner, "cause", err)
	}
	return true
}

// isFull reports whether the waiter's user has no room. That holds for the rest of the scan, so that the user's tasks keep their order.
func (s *scheduler) isFull(cursor *queueCursor, w *waiter) bool {
	if !cursor.fullUsers[w.user] && s.runner.workers.anyWithRoom(parseIndexKey(w.key).owner, w.user) == nil {
		cursor.fullUsers[w.user] = true
	}
	return cursor.fullUsers[w.user]
}

// dequeue starts the task that a waiter stands for, or fails it if it can never start.
func (s *scheduler) dequeue(ctx context.Context, cursor *queueCursor, w *waiter) error {
	store := s.runner.store
	r, err := store.indexed(ctx, w.key)
	if err != nil {
		return err
	}
	w.user = r.Job.Caller.User
	if time.Now().Before(r.NotBefore) || s.isFull(cursor, w) {
		return mustWait{}
	}
	_, err = s.runner.start(ctx, r)
	if _, canNeverStart := errors.AsType[*protocol.Error](err); canNeverStart {
		next := *r
		if err = s.runner.failOrRerun(ctx, &next, err); err == nil {
			err = store.save(ctx, r, &next)
		}
		if err == nil && next.Phase == phaseQueued { // It starts anew, under the same key.
			return mustWait{}
		}
	}
	return err
}
