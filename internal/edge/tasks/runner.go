package tasks

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/cancels"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/share"
)

const maxRuns = 50_000

// runner starts tasks, and owns the runs by which this edge follows them.
type runner struct {
	life    context.Context
	log     *slog.Logger
	peers   *edges.Group
	store   *store
	workers *workers
	limit   time.Duration
	began   time.Time
	// onRoom is called when a run has ended, and so has left room at an instance of the service.
	onRoom func(service string)

	runs   cancels.Registry // by task
	byUser share.Counter[string]
	group  sync.WaitGroup

	mu       sync.Mutex
	isClosed bool
}

func newRunner(life context.Context, edge Edge, store *store, workers *workers, limit time.Duration) *runner {
	r := &runner{life: life, log: edge.Conn.Log, peers: edge.Peers, store: store, workers: workers, limit: limit, began: time.Now()}
	edge.Peers.On(topicEnded, func(id []byte, done func()) {
		defer done()
		r.runs.Cancel(string(id), nil, errMovedOn)
	})
	return r
}

// open must precede the write that makes the task this edge's, so that no cancel is missed
// and no sweep takes it for an orphan. It returns nil if there is no room. Otherwise close must follow.
func (r *runner) open(id, user string) *run {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isClosed || !r.byUser.Take(user, 1, share.Fair(user, maxRuns)) {
		return nil
	}
	opened := &run{runner: r, id: id, user: user, checked: time.Now()}
	opened.ctx, opened.cancel = context.WithCancelCause(r.life)
	opened.entry = r.runs.Add(id, nil, opened.cancel)
	r.group.Add(1)
	return opened
}

func (r *runner) close(ended *run) {
	defer r.group.Done()
	ended.entry.Remove()
	r.byUser.Release(ended.user, 1)
	if ended.counted != "" {
		r.workers.countRuns(ended.counted, ended.user, -1)
	}
	if ended.record != nil {
		r.onRoom(ended.record.Job.Service)
	}
}

// refuseNew makes open fail from now on.
func (r *runner) refuseNew() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isClosed = true
}

// start stores an instance for a new or queued task, and then sends it the call. It
// fails with mustWait, or with a *protocol.Error if the task can never start.
func (r *runner) start(ctx context.Context, task *record) (*record, error) {
	if task.isOverdue() {
		return nil, task.overdue()
	}
	if err := r.store.loadBody(ctx, task); err != nil {
		return nil, err
	}
	pinned := pinnedTo(task.request())
	if pinned != "" && time.Since(r.began) > returnWait && r.workers.router.IsGone(bus.Address{Service: task.Job.Service, Instance: pinned}, task.Updated) {
		return nil, route.Failure(task.Job.Service, errWorkerGone)
	}
	instance, err := r.workers.place(ctx, &task.Job, pinned)
	if instance == nil {
		return nil, cmp.Or(err, error(mustWait{}))
	}
	if err := r.workers.probe(ctx, task, instance); err != nil {
		return nil, err
	}
	next, startBy := *task, task.EndBy
	if !task.Started {
		next.EndBy, startBy = time.Now().Add(r.limit), task.StartBy
	}
	next.Message, next.Ticket = "", bus.NewTicket(task.ID, instance.Target, time.Until(startBy))
	return r.takeOver(ctx, task, next, func(started *run) outcome { return started.dispatch(instance, false) })
}

// takeOver stores next as a task that this edge follows, beginning with first. It fails with mustWait if there is no room.
func (r *runner) takeOver(ctx context.Context, old *record, next record, first func(*run) outcome) (*record, error) {
	opened := r.open(old.ID, old.Job.Caller.User)
	if opened == nil {
		return nil, mustWait{}
	}
	opened.counted = next.Ticket.Instance
	r.workers.countRuns(opened.counted, opened.user, 1)
	next.Phase, next.Edge = phaseRunning, r.peers.Self
	if err := r.store.save(ctx, old, &next); err != nil {
		r.close(opened)
		return nil, err
	}
	opened.record = new(next)
	go opened.follow(func() outcome { return first(opened) }) // The group waits for it.
	return &next, nil
}
