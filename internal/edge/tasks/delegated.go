package tasks

import (
	"context"
	"errors"
	"time"

	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/protocol"
)

// A server may answer a call with a task of its own. The fabric's task is then delegated: it holds
// the server's id and instance, and each request about it is passed on, until a poll shows its end.

// askTimeout keeps a server that hangs from holding up the deadlines of other tasks.
const askTimeout = 30 * time.Second

var errServerForgot = protocol.Failuref(protocol.OutcomeUnknown,
	"the server that held this task has stopped or forgotten it; it may have taken effect, so check before you repeat it")

// delegate takes a server's own handle. Clients get the fabric's id in its place, which belongs to one user.
func (r *record) delegate(handle protocol.Object) {
	r.Phase, r.Started, r.OwnID, r.Message = phaseDelegated, true, handle.Text("taskId"), brief(handle.Reportable())
}

// asOwn returns a server's task with what the fabric decides.
func (r *record) asOwn(task protocol.Object) protocol.Object {
	return task.WithText("taskId", r.ID).WithText("createdAt", stamp(r.Created))
}

// callAboutTask returns a call for the instance that has a delegated task, whose request is about that task.
func (w *workers) callAboutTask(ctx context.Context, r *record, method string, params protocol.Object) (*call.Call, error) {
	for waited := time.Duration(0); w.instance(r) == nil; waited += time.Second {
		if waited >= returnWait && w.isGone(r) {
			return nil, errServerForgot
		} else if waited >= returnWait {
			return nil, route.NoInstance(r.Job.Service, nil)
		}
		if !pause.For(ctx, time.Second) || !w.peers.InTouch() {
			return nil, errors.New("this edge is cut off from the bus")
		}
	}
	c, err := w.newCall(&r.Job, method, r.Job.Caller.Introduce(params.WithText("taskId", r.OwnID)))
	if err != nil {
		return nil, protocol.AsError(err) // This is no verdict on a task that has started, since the user may get the right back.
	}
	c.Route.Instance, c.Target.Entry = r.Ticket.Instance, toolAt(w.instance(r), &r.Job)
	return c, nil
}

// askServer passes a tasks/update or tasks/cancel down the chain.
func (w *workers) askServer(ctx context.Context, r *record, method string, params protocol.Object) error {
	c, err := w.callAboutTask(ctx, r, method, params)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	response, err := w.execute(ctx, c)
	if err != nil {
		return err
	}
	return requestError(method, response)
}

// pollServer passes the task's own tool call down the chain again, so that interceptors see its result as that of any
// call. SendPolls then sends a tasks/get in its place. It also returns the task's status, as the interceptors have left it.
func (w *workers) pollServer(ctx context.Context, r *record) (response *protocol.Message, status string, err error) {
	c, err := w.callAboutTask(ctx, r, protocol.MethodGetTask, nil)
	if err != nil {
		return nil, "", err
	}
	sink := &statusSink{}
	c.Route.Poll, c.Sink = c.Request, sink
	c.Request = protocol.NewRequest(c.Request.ID, protocol.MethodCallTool, r.request().WithText("name", r.Job.Tool))
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	response, err = w.execute(ctx, c)
	return response, sink.status, err
}

// statusSink keeps the message of the last progress.
type statusSink struct {
	call.Discard
	status string
}

func (s *statusSink) Send(_ string, message *protocol.Message) error {
	if message != nil && message.Method == protocol.NotifyProgress {
		s.status = message.Text("message")
	}
	return nil
}

// requestError returns the error with which a server has refused a request about a task, or nil.
func requestError(method string, response *protocol.Message) error {
	if response.ErrorCode() == protocol.CodeInvalidParams && method != protocol.MethodUpdateTask {
		return errServerForgot
	}
	return response.Err()
}

// SendPolls is the interceptor that sends a call's Route.Poll in place of its request. It makes the answer look like a response
// to the tool call: its result, its error, an input_required result, or a handle. The task's status goes to the sink, as progress.
func SendPolls(next call.Handler) call.Handler {
	return func(ctx context.Context, c *call.Call) (*protocol.Message, error) {
		if c.Route.Poll == nil {
			return next(ctx, c)
		}
		toolCall := c.Request
		c.Request = c.Route.Poll
		response, err := next(ctx, c)
		c.Request = toolCall
		if err == nil {
			err = requestError(protocol.MethodGetTask, response)
		}
		if err != nil {
			return nil, err
		}
		if status := response.Get("statusMessage"); protocol.IsString(status) {
			_ = c.Sink.Send("", protocol.NewRequest(nil, protocol.NotifyProgress, protocol.Object(`{"progress":0}`).With("message", status)))
		}
		return unwrapPoll(toolCall, response.Result.Without("statusMessage")), nil
	}
}

func unwrapPoll(request *protocol.Message, task protocol.Object) *protocol.Message {
	switch status := taskPhase(task.Text("status")); {
	case status == phaseCompleted:
		return request.Reply(task.Object("result").WithText("resultType", "complete"))
	case status == phaseFailed:
		return &protocol.Message{ID: request.ID, Error: task.Object("error").WithDefault("code", protocol.Marshal(protocol.CodeInternal))}
	case status != phaseCancelled && task.Get("inputRequests") != nil:
		return request.Reply(task.Without("resultType", "result", "error").WithText("resultType", protocol.OutcomeInputRequired))
	}
	return request.Reply(task.Without("resultType", "result", "error").WithText("resultType", "task"))
}

// poll returns a delegated task and, unless it has ended, the server's own account of it.
// A final state is stored, and from then on outlives the server.
func (m *methods) poll(ctx context.Context, r *record) (*record, protocol.Object, error) {
	response, status, failure := m.workers.pollServer(ctx, r)
	if call.IsVerdict(failure) {
		ended, err := m.end(ctx, r, func(next *record) error {
			next.fail(failure)
			return nil
		})
		return ended, nil, err
	}
	if failure != nil && !errors.Is(failure, errServerForgot) {
		return nil, nil, failure
	}
	isCancelled := failure == nil && response.IsTask() && taskPhase(response.Text("status")) == phaseCancelled
	if failure == nil && !isCancelled && (response.IsTask() || response.NeedsInput()) {
		task := r.asOwn(response.Result).Without("resultType")
		if status != "" {
			task = task.WithText("statusMessage", status)
		}
		return r, task, nil
	}
	r, err := m.store.change(ctx, r, func(next *record) error {
		switch {
		case failure != nil:
			next.fail(failure)
		case isCancelled:
			next.cancel()
		case response.Error != nil:
			next.failWith(response.Error)
		default:
			next.complete(response.Result)
		}
		return nil
	})
	return r, nil, err
}
