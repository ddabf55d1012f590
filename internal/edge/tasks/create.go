package tasks

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/kv"
	"github.com/weft-mcp/weft/protocol"
)

// minWait leaves room for the age of the beat by which a worker judges a deadline.
const minWait = 2 * time.Second

// creator turns calls that were admitted into tasks.
type creator struct {
	options   Options
	log       *slog.Logger
	store     *store
	workers   *workers
	runner    *runner
	scheduler *scheduler
}

// Intercept answers a tool call with its result or with a task. It keeps execute, to pass
// each call through it that it starts later, adopts or polls. So it must be applied only once.
func (x *Extension) Intercept(execute call.Handler) call.Handler {
	x.workers.execute = execute
	return func(ctx context.Context, c *call.Call) (*protocol.Message, error) {
		if c.Request.Method != protocol.MethodCallTool {
			return execute(ctx, c)
		}
		service := x.workers.service(c.Target.Service)
		if service == nil || service.Manifest == nil { // The edge serves it by itself.
			return execute(ctx, c)
		}
		switch mode := service.Manifest.Tasks[c.Target.Name]; {
		case c.Caller.Client.TakesTasks():
			return x.creator.call(ctx, c, mode)
		case mode == protocol.TaskRequired:
			return nil, protocol.ErrNeedsTasks
		}
		return execute(ctx, c)
	}
}

func (t *creator) call(ctx context.Context, c *call.Call, mode protocol.TaskMode) (*protocol.Message, error) {
	if mode.IsImmediate() {
		return t.create(context.WithoutCancel(ctx), c)
	}
	if mode == "" && t.options.After > 0 {
		return t.callAndPromote(ctx, c)
	}
	began := time.Now()
	response, err := t.workers.execute(ctx, c)
	return t.answerPlainly(ctx, c, began, outcome{response, err})
}

// withProgress asks for the progress that becomes a task's status.
func withProgress(params protocol.Object) protocol.Object {
	if params.Object("_meta").Get(protocol.MetaProgressToken) != nil {
		return params
	}
	return params.WithMeta(protocol.MetaProgressToken, []byte(`"task"`))
}

// newRecord returns the record of a call that began at that time, and may from now on wait that long for its start.
func (t *creator) newRecord(c *call.Call, id string, began time.Time, wait time.Duration) *record {
	now := time.Now()
	r := &record{Format: formatVersion, ID: id, Job: jobOf(c), Created: began, StartBy: now.Add(wait), EndBy: now.Add(t.options.Limit)}
	r.setRequest(withProgress(c.Request.Params))
	return r
}

// replyWithHandle answers a call whose task is stored. The store records the call when the task ends.
func replyWithHandle(c *call.Call, handle protocol.Object) *protocol.Message {
	c.OutlivesRequest = true
	return c.Request.Reply(handle)
}

// create stores a task, and starts it if an instance has room.
func (t *creator) create(ctx context.Context, c *call.Call) (*protocol.Message, error) {
	wait := t.options.Wait
	if asked := c.Request.Meta().Get(metaStartWithin); asked != nil {
		millis, err := strconv.ParseInt(string(asked), 10, 64)
		if err != nil || millis < minWait.Milliseconds() {
			return nil, protocol.Errorf(protocol.CodeInvalidParams, "%q must be a whole number from %d", metaStartWithin, minWait.Milliseconds())
		}
		wait = time.Duration(min(millis, wait.Milliseconds())) * time.Millisecond
	}
	r := t.newRecord(c, bus.NewID(), time.Now(), wait)
	release, err := t.store.quotas.reserve(ctx, r.Job.Caller.User, c.Caller.Limits(), r.Size)
	if err != nil {
		return nil, storeFailure(err)
	}
	defer release()

	stored, err := t.startOrQueue(ctx, r)
	if errors.Is(err, errMaybeStored) || errors.Is(err, kv.ErrConflict) {
		return nil, protocol.Failuref(protocol.OutcomeUnknown, "the store did not confirm the task (%v); it may still run, so check before you repeat it", err)
	}
	if err != nil {
		return nil, storeFailure(err)
	}
	return replyWithHandle(c, stored.handle()), nil
}

func (t *creator) startOrQueue(ctx context.Context, r *record) (*record, error) {
	if !t.scheduler.isBacklogged(r.Job.Service, r.Job.Caller.User) {
		started, err := t.runner.start(ctx, r)
		if _, waits := errors.AsType[mustWait](err); !waits {
			return started, err
		}
		t.scheduler.announceIfFull(r.Job.Service, r.Job.Caller.User)
	}
	r.queue(0)
	return r, t.store.create(ctx, r)
}

// answerPlainly passes on the outcome of a call that the fabric made no task of. If its server did, it stores that task.
func (t *creator) answerPlainly(ctx context.Context, c *call.Call, began time.Time, o outcome) (*protocol.Message, error) {
	if o.err != nil || !o.response.IsTask() {
		return o.response, o.err
	}
	r := t.newRecord(c, bus.NewID(), began, 0)
	r.Ticket = bus.Ticket{Instance: c.Route.To.Instance}
	r.delegate(o.response.Result)
	release, err := t.store.quotas.reserve(ctx, r.Job.Caller.User, c.Caller.Limits(), r.Size)
	if err == nil {
		defer release()
		err = t.store.create(ctx, r)
	}
	if err != nil {
		_ = t.workers.askServer(ctx, r, protocol.MethodCancelTask, nil) // Nobody could follow it.
		return nil, protocol.Failuref(protocol.OutcomeUnknown,
			"the server started a task that cannot be stored, so it was told to cancel; it may have taken effect (%v)", err)
	}
	// A result, a question or a status in the handle has not passed the interceptors as one, so the client must poll for it.
	return replyWithHandle(c, r.asOwn(o.response.Result).Without("result", "error", "inputRequests", "statusMessage")), nil
}
