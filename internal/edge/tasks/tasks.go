// Package tasks gives the Tasks extension to every tool. It runs in every edge.
//
// A task is one record in JetStream, and each change to it is a compare-and-set. Only a
// running task has an edge that follows it, and a finished one costs no edge any memory.
// An index lets edges find the tasks that need them without reading the rest.
package tasks

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/resolve"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/internal/policy"
)

// maxLife bounds the life of a task, so that the object store can have one TTL.
const maxLife = 30 * 24 * time.Hour

// The topics of events between edges.
const (
	topicChanged = "task"         // its id
	topicEnded   = "task-end"     // the id of one that ended while it ran
	topicQueued  = "task-queue"   // a service that has a new task in its queue
	topicBacklog = "task-backlog" // the backlogName of a queue that waits for room
	topicRefused = "task-refused" // a refusal
)

// Options say when calls become tasks, and how long those last.
type Options struct {
	// After is when a running call becomes a task, unless its tool has a mode. Zero is never.
	After time.Duration
	// Wait is how long a task may wait for its start, Limit how long it may take from then on,
	// and Keep how long its result stays. KeepFetched replaces Keep once an automatic task's result is fetched.
	Wait, Limit, Keep, KeepFetched time.Duration
}

// Check fails for times that make no sense.
func (o Options) Check() error {
	if o.After < 0 || min(o.Wait, o.Limit, o.Keep, o.KeepFetched) < time.Second {
		return errors.New("the times of tasks must be at least 1s")
	}
	if max(o.Wait, o.Limit, o.Keep) > maxLife || o.Wait+o.Limit+o.Keep > maxLife {
		return fmt.Errorf("a task may wait, run and be kept for %v in all", maxLife)
	}
	return nil
}

// Edge is what tasks use of the edge that they run in.
type Edge struct {
	Conn     *bus.Conn
	Peers    *edges.Group
	Rules    *policy.Live
	Resolver *resolve.Resolver
	Router   *route.Router
	// Observe gets the record of a task's call, at the one edge that stores its end.
	Observe call.Observer
}

// Extension is one edge's share of the fabric's tasks. It only joins the parts, each of which uses those above it.
type Extension struct {
	options   Options
	store     *store
	workers   *workers
	runner    *runner
	scheduler *scheduler
	methods   *methods
	feeds     *feeds
	creator   *creator
	sweeper   *sweeper

	life       context.Context
	stop       context.CancelCauseFunc
	background sync.WaitGroup
}

// New does no I/O, so that tasks do not slow an edge's start. Intercept and then Start must follow.
func New(options Options, edge Edge) (*Extension, error) {
	store, err := newStore(edge, options.Keep)
	if err != nil {
		return nil, err
	}
	x := &Extension{options: options, store: store, workers: newWorkers(edge)}
	x.life, x.stop = context.WithCancelCause(context.Background())
	x.runner = newRunner(x.life, edge, store, x.workers, options.Limit)
	x.scheduler = newScheduler(edge, x.runner)
	x.methods = &methods{store: store, workers: x.workers, resolver: edge.Resolver, peers: edge.Peers, keepFetched: options.KeepFetched}
	x.feeds = newFeeds(edge.Peers, x.methods)
	x.creator = &creator{options: options, log: edge.Conn.Log, store: store, workers: x.workers, runner: x.runner, scheduler: x.scheduler}
	x.sweeper = newSweeper(edge, x.scheduler, x.methods)
	return x, nil
}

// Start begins the work that no request asks for: queues, adoptions, deadlines and clearing up. Close must follow.
func (x *Extension) Start() {
	x.background.Go(func() { x.scheduler.run(x.life) })
	x.background.Go(func() { x.sweeper.watchEdges(x.life) })
	x.background.Go(func() { x.sweeper.releaseUnclaimed(x.life) })
	x.every(min(sweepInterval, max(x.options.Limit, time.Second)), x.sweeper.endOverdue)
	x.every(time.Second, x.sweeper.pollServers)
	x.every(collectInterval, x.sweeper.collectBlobs)
	x.every(quotaInterval, x.store.quotas.flush)
}

func (x *Extension) every(interval time.Duration, do func(context.Context)) {
	x.background.Go(func() {
		for pause.For(x.life, interval) {
			do(x.life)
		}
	})
}

// Close lets go of the running tasks, which go on at their workers until another edge adopts them.
func (x *Extension) Close() {
	x.runner.refuseNew()
	x.stop(bus.ErrDetached)
	x.background.Wait()
	x.runner.group.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	x.store.quotas.flush(ctx)
}
