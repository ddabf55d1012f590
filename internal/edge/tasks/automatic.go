package tasks

import (
	"context"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

// automaticWait is how long an automatic task may wait if its call turns out not to have
// started. Nobody asked for it to be queued, so it waits no longer than a plain call.
const automaticWait = 10 * time.Second

var errBusy = protocol.Failuref(protocol.Overloaded, "this edge follows too many calls, or is shutting down; the call did not run, so try again shortly")

// callAndPromote makes a plain call, and turns it into a task if it takes long.
func (t *creator) callAndPromote(ctx context.Context, c *call.Call) (*protocol.Message, error) {
	began, run := time.Now(), t.runner.open(bus.NewID(), c.Caller.Identity.User)
	if run == nil {
		return nil, errBusy
	}
	sink := &handover{to: c.Sink, wantsProgress: c.Request.Meta().Get(protocol.MetaProgressToken) != nil}
	claim := &bus.Claim{Task: run.id}
	// The dispatch may outlast the request, so it works on copies.
	dispatched := *c
	dispatched.Caller, dispatched.Request = new(*c.Caller), c.Request.WithParams(withProgress(c.Request.Params))
	dispatched.Sink, dispatched.Route.Claim = sink, claim
	ended := make(chan outcome, 1)
	go func() { // The run waits for it.
		// The call keeps the request's values, such as its trace, and ends with the run.
		ctx, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
		defer cancel(nil)
		defer context.AfterFunc(run.ctx, func() { cancel(context.Cause(run.ctx)) })()
		response, err := t.workers.execute(ctx, &dispatched)
		ended <- outcome{response, err}
	}()

	timer := time.NewTimer(t.options.After)
	defer timer.Stop()
	clientLeft := ctx.Done()
	for {
		select {
		case <-clientLeft:
			clientLeft = nil
			timer.Stop()
			run.cancel(context.Cause(ctx))
		case <-timer.C:
			if r := t.newRecord(c, run.id, began, automaticWait); t.promote(ctx, c, r, claim) {
				handle := r.handle()
				run.record = r
				sink.passTo(run)
				go run.follow(func() outcome { return <-ended }) // The runner waits for it.
				return replyWithHandle(c, handle), nil
			}
			if !claim.IsHeld() {
				timer.Reset(time.Second)
			}
		case o := <-ended:
			defer t.runner.close(run)
			if claim.IsHeld() { // The store failed, so it stayed a plain call.
				defer t.workers.release(&record{Job: jobOf(c), Ticket: claim.Ticket()}, o.err == nil)
				if !call.IsVerdict(o.err) {
					o.err = route.Failure(c.Target.Service, o.err)
				}
			}
			c.Route.To = dispatched.Route.To
			return t.answerPlainly(ctx, c, began, o)
		}
	}
}

// promote stores the call that is under way as a task, and reports whether it could. If not, the call stays a plain one.
func (t *creator) promote(ctx context.Context, c *call.Call, r *record, claim *bus.Claim) bool {
	release, err := t.store.quotas.reserve(ctx, r.Job.Caller.User, c.Caller.Limits(), r.Size)
	if err != nil {
		return false
	}
	defer release()
	if !claim.Hold(r.hold()) {
		return false
	}
	r.Automatic, r.Phase, r.Edge, r.Ticket = true, phaseRunning, t.runner.peers.Self, claim.Ticket()
	if err := t.store.create(context.WithoutCancel(ctx), r); err != nil {
		t.log.Warn("cannot store a task, so its call goes on as a plain one", "service", r.Job.Service, "cause", err)
		return false
	}
	return true
}

// handover is the sink of a call that may become a task: the client's at first, and then the task's.
type handover struct {
	call.Discard
	wantsProgress bool

	mu       sync.Mutex
	to       call.Sink
	isTask   bool
	progress *protocol.Message // the latest before the handover
}

func (h *handover) passTo(task *run) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.to, h.isTask = task, true
	if h.progress != nil {
		task.status = statusOf(h.progress.Params)
	}
}

func (h *handover) Send(eventID string, message *protocol.Message) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.isTask && message != nil && message.Method == protocol.NotifyProgress {
		h.progress = message
		if !h.wantsProgress {
			return nil
		}
	}
	return h.to.Send(eventID, message)
}

func (h *handover) Idle() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.to.Idle()
}

func (h *handover) Keep(lease *share.Lease) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.to.Keep(lease)
}
