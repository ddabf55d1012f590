package tasks

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/internal/pause"
)

const (
	// sweepInterval is how soon a sweep makes up for lost events and lost writes. One also follows each change among the edges.
	sweepInterval = 10 * time.Second
	// splitSweepInterval applies while the bus is split, since no event from the other side comes.
	splitSweepInterval = 2 * time.Second
	maxVisitsAtOnce    = 64
	maxUnclaimed       = 4096

	pollInterval    = 30 * time.Second
	collectInterval = time.Minute
	// blobGrace is how long the record of a new body may be on its way.
	blobGrace = 5 * time.Minute
)

// sweeper finds the tasks that nobody attends to: their edge has died, an event was lost, or their client has left.
type sweeper struct {
	log       *slog.Logger
	peers     *edges.Group
	store     *store
	runner    *runner
	scheduler *scheduler
	methods   *methods
	unclaimed chan bus.Ref

	// hasLeftOrphans says that the last sweep has found an orphan whose worker this edge does not hear.
	hasLeftOrphans bool
	// The index has been searched for expired places in queues up to this revision, as of that time.
	expiredThrough uint64
	expiredAt      time.Time
	// polledAt is when pollServers last asked about every task.
	polledAt time.Time
}

func newSweeper(edge Edge, scheduler *scheduler, methods *methods) *sweeper {
	return &sweeper{
		log: edge.Conn.Log, peers: edge.Peers, store: methods.store, runner: scheduler.runner, scheduler: scheduler, methods: methods,
		unclaimed: make(chan bus.Ref, maxUnclaimed), polledAt: time.Now(),
	}
}

// watchEdges takes up the queues and running tasks that other edges leave behind, until ctx ends.
func (s *sweeper) watchEdges(ctx context.Context) {
	s.store.open(ctx)
	var known []string
	var swept time.Time
	for pause.For(ctx, 250*time.Millisecond) {
		live, interval := s.peers.Live(), sweepInterval
		if s.peers.IsSplit() || s.hasLeftOrphans {
			interval = splitSweepInterval
		}
		if !s.peers.InTouch() || slices.Equal(live, known) && time.Since(swept) < interval {
			continue
		}
		if err := errors.Join(s.findQueues(ctx), s.adoptOrphans(ctx, live)); err != nil {
			s.log.Debug("cannot look for orphaned tasks yet", "cause", err)
			continue
		}
		known, swept = live, time.Now()
	}
}

func (s *sweeper) findQueues(ctx context.Context) error {
	if _, err := s.store.index.Next(ctx, kindQueued+".>", 0); errors.Is(err, kv.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	for _, service := range s.runner.workers.router.Catalog.Snapshot().Services {
		s.scheduler.add(service.Name)
	}
	return nil
}

// adoptOrphans takes this edge's share of the running tasks that nobody follows.
func (s *sweeper) adoptOrphans(ctx context.Context, live []string) error {
	keys, err := s.store.index.Keys(ctx, kindRunning+".>")
	s.hasLeftOrphans = false
	for _, key := range keys {
		parsed := parseIndexKey(key)
		isDead := !slices.Contains(live, parsed.owner) && !s.peers.IsHidden(parsed.owner)
		// One that its edge has left goes to any edge that hears its worker.
		isOrphan := parsed.owner == s.peers.Self || parsed.owner == noEdge || isDead && s.peers.Owns(parsed.task)
		if isOrphan && !s.runner.runs.Has(parsed.task, nil) {
			if failure := s.adopt(ctx, key); failure != nil {
				err = failure
			}
		}
	}
	return err
}

func (s *sweeper) adopt(ctx context.Context, key string) error {
	if entry, err := s.store.index.Read(ctx, key); errors.Is(err, kv.ErrNotFound) || err == nil && len(entry.Value) == 0 {
		return nil
	}
	r, err := s.store.indexed(ctx, key)
	if workers := s.runner.workers; err == nil && workers.instance(r) == nil && !workers.isGone(r) {
		s.hasLeftOrphans = true
		err = s.offer(ctx, r)
	} else if err == nil {
		_, err = s.runner.takeOver(ctx, r, *r, (*run).adopt)
	}
	if errors.Is(err, errEarly) || errors.Is(err, errStale) || errors.Is(err, mustWait{}) {
		return nil
	}
	return err
}

// offer leaves an orphan to all edges, if one of them hears its worker.
func (s *sweeper) offer(ctx context.Context, r *record) error {
	if r.Edge == noEdge || !s.peers.Roster.IsHeardElsewhere(r.address()) {
		return nil
	}
	next := *r
	next.Edge = noEdge
	return s.store.save(ctx, r, &next)
}

// endOverdue ends the tasks that have passed their deadline with no edge following them. Their clients
// may be gone, but their servers must be told and their calls recorded. What fails is tried again in the next round.
func (s *sweeper) endOverdue(ctx context.Context) {
	if !s.peers.Owns("deadlines") || !s.peers.InTouch() {
		return
	}
	isDue := func(key indexKey) bool {
		due, _ := strconv.ParseInt(key.owner, 10, 64)
		return due <= time.Now().Unix()
	}
	s.eachUnfollowed(ctx, isDue, func(r *record) { _, _ = s.methods.endIfOverdue(ctx, r) })
	s.endExpiredWaits(ctx)
}

// eachUnfollowed visits the tasks that wait for their client or their server, and whose index key matches.
func (s *sweeper) eachUnfollowed(ctx context.Context, matches func(indexKey) bool, visit func(*record)) {
	keys, _ := s.store.index.Keys(ctx, kindDue+".>")
	var group errgroup.Group
	group.SetLimit(maxVisitsAtOnce)
	for _, key := range keys {
		if matches(parseIndexKey(key)) {
			group.Go(func() error {
				r, err := s.store.indexed(ctx, key)
				if err == nil {
					visit(r)
				}
				return err
			})
		}
	}
	_ = group.Wait()
}

// pollServers fetches the ends of servers' own tasks, whose clients may have left. It runs every
// second, but asks only now and then, unless a server's worker drains and so waits for that.
func (s *sweeper) pollServers(ctx context.Context) {
	workers, isTime := s.runner.workers, time.Since(s.polledAt) > pollInterval
	isDraining := func(instance catalog.Instance) bool { return instance.Draining }
	anyDrains := slices.ContainsFunc(workers.router.Catalog.Snapshot().Services, func(service *catalog.Service) bool {
		return slices.ContainsFunc(service.Instances, isDraining)
	})
	if !isTime && !anyDrains || !s.peers.InTouch() {
		return
	}
	if isTime {
		s.polledAt = time.Now()
	}
	s.eachUnfollowed(ctx, func(key indexKey) bool { return s.peers.Owns(key.task) }, func(r *record) {
		if instance := workers.instance(r); r.Phase == phaseDelegated && (isTime || instance != nil && instance.Draining) {
			_, _, _ = s.methods.poll(ctx, r) // It stores an end, and the next round tries again.
		}
	})
}

// endExpiredWaits is endOverdue for queued tasks. Such a task's index key expires at its deadline, and the store then appends
// a tombstone for it, which stays for a minute. So reading on from the last round finds them, however long the queues are.
func (s *sweeper) endExpiredWaits(ctx context.Context) {
	now := time.Now()
	if s.peers.MissedEventsSince(s.expiredAt, now) { // The bus may have lost its store, whose revisions then start again.
		s.expiredThrough = 0
	}
	s.expiredAt = now
	for {
		entry, err := s.store.index.Next(ctx, kindQueued+".>", s.expiredThrough)
		if err != nil || entry.Written.After(now.Add(sweepInterval)) {
			return
		}
		if len(entry.Value) == 0 && !s.endIfWaiting(ctx, entry.Key) {
			return
		}
		s.expiredThrough = entry.Revision
	}
}

// endIfWaiting reports whether no task waits under that index key any more.
func (s *sweeper) endIfWaiting(ctx context.Context, key string) bool {
	entry, err := s.store.records.Read(ctx, parseIndexKey(key).task)
	if err != nil {
		return errors.Is(err, kv.ErrNotFound)
	}
	r, err := decode(entry)
	if err != nil || r.Index != key {
		return true
	}
	r, err = s.methods.endIfOverdue(ctx, r)
	return err == nil && r.Index != key
}

func (s *sweeper) collectBlobs(ctx context.Context) {
	if s.peers.Owns("blobs") {
		ctx, cancel := context.WithTimeout(ctx, 10*collectInterval)
		defer cancel()
		s.store.collectBlobs(ctx, time.Now().Add(-blobGrace))
	}
}

// OnEvent takes a worker's word that no edge has asked about a held call for a while. It drops what does not fit, since workers repeat it.
func (x *Extension) OnEvent(event bus.Event) {
	if event.Message.Method == bus.NotifyUnclaimed {
		select {
		case x.sweeper.unclaimed <- bus.Ref{Address: event.From, Call: event.Message.Text("call")}:
		default:
		}
	}
}

// releaseUnclaimed frees the calls that workers hold for tasks which have moved on, until ctx ends. The others get adopted.
func (s *sweeper) releaseUnclaimed(ctx context.Context) {
	workers := s.runner.workers
	for {
		select {
		case <-ctx.Done():
			return
		case held := <-s.unclaimed:
			id, instance := bus.TaskOf(held.Call), workers.service(held.Service).Instance(held.Instance)
			if instance == nil || !taskID.MatchString(id) || !s.peers.Owns(id) {
				continue
			}
			r, err := s.store.lookUp(ctx, id, "service "+held.Service)
			if errors.Is(err, errUnknown) || err == nil && (r.Phase != phaseRunning || r.Ticket.Call != held.Call) {
				workers.router.Dispatcher.Release(instance.Target, held.Call)
			}
		}
	}
}
