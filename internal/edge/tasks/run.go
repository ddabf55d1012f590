package tasks

import (
	"context"
	"errors"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/cancels"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// returnWait is how long an instance that is missing may take to show up, as after a restart of the bus.
	returnWait = 5 * time.Second
	// maxGone is how often a worker must say that it lacks a call. Once may only mean that another edge asked for it.
	maxGone = 3
)

var (
	// errMovedOn stops a run whose task has ended, or has gone to another edge.
	errMovedOn    = protocol.Errorf(protocol.CodeCancelled, "the task has moved on")
	errWorkerGone = errors.New("its worker stopped")
)

// run follows one attempt at a task. It is the call's sink.
type run struct {
	call.Discard
	runner   *runner
	id, user string
	ctx      context.Context
	cancel   context.CancelCauseFunc
	entry    *cancels.Entry
	// counted is the instance among whose runs this one is counted, if any.
	counted string

	record       *record
	status       string // from the latest progress
	statusStored time.Time
	checked      time.Time
}

// dispatch sends the task's request to an instance or, with adopt, takes over the call that it has.
func (r *run) dispatch(to *catalog.Instance, adopt bool) outcome {
	if r.ctx.Err() != nil {
		return outcome{err: context.Cause(r.ctx)}
	}
	return r.runner.workers.dispatch(r.ctx, r.record, to, adopt, r)
}

// follow sees an attempt to its end, and closes the run.
func (r *run) follow(first func() outcome) {
	defer r.runner.close(r)
	o := first()
	for gone := 0; gone < maxGone && (errors.Is(o.err, bus.ErrLost) || errors.Is(o.err, bus.ErrGone)); {
		if errors.Is(o.err, bus.ErrGone) {
			gone++
		}
		pause.For(r.ctx, 100*time.Millisecond)
		// If another edge has taken the task over, adopting the call again would take it from that one.
		for !r.check() && errors.Is(o.err, bus.ErrGone) && pause.For(r.ctx, time.Second) {
			r.runner.log.Debug("cannot read a task yet whose call has gone", "service", r.record.Job.Service)
		}
		o = r.adopt()
	}
	if !errors.Is(o.err, errMovedOn) && !errors.Is(o.err, bus.ErrDetached) {
		r.settle(o)
	}
}

// adopt takes over the task's call, once its instance is there. Time off the bus does not count.
// If only other edges hear the instance, or only they can find out, it leaves the task to them.
func (r *run) adopt() outcome {
	const step = 100 * time.Millisecond
	runner := r.runner
	for waited := time.Duration(0); ; {
		instance := runner.workers.instance(r.record)
		switch {
		// Interceptors may need the arguments, so a large request is fetched first.
		case instance != nil && runner.store.loadBody(r.ctx, r.record) == nil:
			return r.dispatch(instance, true)
		case r.record.isOverdue():
			return outcome{err: r.record.overdue()}
		case instance != nil || !runner.peers.InTouch():
		case waited < returnWait:
			waited += step
		case runner.workers.isGone(r.record):
			return outcome{err: errWorkerGone}
		case runner.peers.Roster.IsHeardElsewhere(r.record.address()) || runner.peers.Roster.IsStranded():
			r.edit(func(next *record) { next.Edge = noEdge }) // That stops the run.
		}
		if !pause.For(r.ctx, step) {
			return outcome{err: context.Cause(r.ctx)}
		}
	}
}

// isAttempt reports whether a version of the task still waits for this run's call.
func (r *run) isAttempt(version *record) bool {
	return version.Phase == phaseRunning && version.Ticket == r.record.Ticket
}

// check reads the task, and stops the run if that is no longer its own. It reports whether the store has answered.
func (r *run) check() bool {
	now := time.Now()
	stored, err := r.runner.store.reload(r.ctx, r.record)
	if errors.Is(err, errUnknown) {
		stored, err = &record{}, nil
	}
	if err == nil {
		r.checked = now
		r.update(stored)
	}
	return err == nil
}

// update takes a newer version of the task.
func (r *run) update(stored *record) {
	switch {
	case !r.isAttempt(stored):
		r.runner.workers.release(r.record, false)
		r.cancel(errMovedOn)
	case stored.Edge != r.runner.peers.Self:
		r.cancel(errMovedOn)
	default:
		r.record = stored
	}
}

// settle stores an outcome, however long that takes, and only then lets the worker forget the call.
func (r *run) settle(o outcome) {
	ctx, runner := context.WithoutCancel(r.ctx), r.runner
	for {
		stored, err := runner.store.change(ctx, r.record, func(next *record) error {
			// A response counts whichever edge got it. A failure may be this edge's alone.
			if !r.isAttempt(next) || o.err != nil && next.Edge != runner.peers.Self {
				return errUnchanged
			}
			return runner.apply(ctx, next, o)
		})
		if err == nil && r.isAttempt(stored) {
			return
		}
		if err == nil && stored.Phase == phaseQueued && isRefusal(o.err) {
			runner.peers.Announce(topicRefused, protocol.Marshal(refusal{r.record.Ticket.Instance, stored.Job.Caller.User, stored.Index, stored.Created}))
		}
		if err == nil || errors.Is(err, errUnknown) {
			runner.workers.release(r.record, o.err == nil)
			return
		}
		runner.log.Warn("cannot store the outcome of a task yet; its worker keeps it", "service", r.record.Job.Service, "cause", err)
		if !pause.For(r.ctx, 2*time.Second) {
			return
		}
	}
}

// Send implements call.Sink. Progress becomes the task's status, at most once a second.
func (r *run) Send(_ string, message *protocol.Message) error {
	if message != nil && message.Method == protocol.NotifyProgress {
		r.status = statusOf(message.Params)
		if time.Since(r.statusStored) >= time.Second {
			r.storeStatus()
		}
	}
	return nil
}

// Idle implements call.Sink.
func (r *run) Idle() {
	r.storeStatus()
	if r.record.isOverdue() {
		r.cancel(r.record.overdue())
	} else if r.runner.peers.MissedEventsSince(r.checked, time.Now()) {
		r.check()
	}
}

func (r *run) storeStatus() {
	if r.status == "" || r.status == r.record.Message {
		return
	}
	r.edit(func(next *record) { next.Message = r.status })
	r.statusStored = time.Now()
}

// edit changes the task if it is still this run's, and takes the version that is then stored.
func (r *run) edit(change func(*record)) {
	stored, err := r.runner.store.change(r.ctx, r.record, func(next *record) error {
		if !r.isAttempt(next) || next.Edge != r.runner.peers.Self {
			return errUnchanged
		}
		change(next)
		return nil
	})
	if err == nil {
		r.update(stored)
	}
}

// statusOf words a progress notification: "3/10: copying".
func statusOf(progress protocol.Object) string {
	status := string(progress.Get("progress"))
	if total := progress.Get("total"); total != nil {
		status += "/" + string(total)
	}
	if message := progress.Reportable(); message != "" {
		status += ": " + message
	}
	return brief(status)
}
