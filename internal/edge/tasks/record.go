package tasks

import (
	"errors"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/protocol"
)

const formatVersion = 1

// taskPhase is where a task stands. Clients see one that is queued, running or delegated as "working".
//
//	queued ──an instance has room──► running ──a result or an error──► completed, failed
//	  ▲ ▲                             │ │ └──the server's own handle──► delegated ──a poll──► any final phase
//	  │ └───refused, or a lost read───┘ │
//	  └──all answered── input_required ◄┘
//
// A cancel or a deadline ends a task in any phase.
type taskPhase string

// The phases. The last three are final.
const (
	phaseQueued    taskPhase = "queued"
	phaseRunning   taskPhase = "running"
	phaseAsking    taskPhase = "input_required"
	phaseDelegated taskPhase = "delegated" // the server has a task of its own
	phaseCompleted taskPhase = "completed"
	phaseFailed    taskPhase = "failed"
	phaseCancelled taskPhase = "cancelled"
)

func (p taskPhase) isFinal() bool {
	return p == phaseCompleted || p == phaseFailed || p == phaseCancelled
}

const (
	// Keys of _meta: a client may shorten the wait, and a queued task states its end.
	metaStartWithin = "weft/startWithinMs"
	metaStartBy     = "weft/startBy"
	maxMessage      = 1024
	// noEdge is the record.Edge of a task whose edge has lost touch with its worker.
	noEdge = "none"
)

// record is a stored task: a line of JSON, and then its body. Edits go to a copy.
type record struct {
	Format    int       `json:"v"`
	ID        string    `json:"id"`
	Job       job       `json:"job"`
	Phase     taskPhase `json:"phase"`
	Message   string    `json:"message,omitempty"`
	Automatic bool      `json:"automatic,omitempty"`
	// Started says that some attempt may have run.
	Started bool `json:"started,omitempty"`
	Round   int  `json:"round,omitempty"`
	Reruns  int  `json:"reruns,omitempty"`

	Created   time.Time `json:"created"`
	Updated   time.Time `json:"updated"`
	NotBefore time.Time `json:"not_before,omitzero"`
	StartBy   time.Time `json:"start_by"`
	EndBy     time.Time `json:"end_by"`
	Expires   time.Time `json:"expires"`

	// Edge follows the call in Ticket.
	Edge   string     `json:"edge,omitempty"`
	Ticket bus.Ticket `json:"ticket,omitzero"`
	// OwnID is the server's id for a delegated task.
	OwnID string `json:"own_id,omitempty"`

	// Index is the task's key in the index, if it has one.
	Index string `json:"index,omitempty"`
	// Write is new with each write, so that a writer whose receipt was lost knows its own.
	Write string `json:"write"`
	// Blob names the body in the object store, if it is too large to follow here.
	Blob string `json:"blob,omitempty"`
	Size int    `json:"size"`

	// body has the params of the next "request", open "questions" and their "answers", or the "result" or "error".
	// It is nil while it is only in the object store.
	body     protocol.Object
	revision uint64
	// refusal is what has just failed the task, if that tells the observers more than the client. It is not stored.
	refusal *call.Refusal
}

func (r *record) setBody(body protocol.Object) { r.body, r.Blob, r.Size = body, "", len(body) }

func (r *record) setRequest(params protocol.Object) {
	r.setBody(protocol.Object(nil).With("request", params))
}

// request returns the params of the task's call, or nil if it has ended or its body is not loaded.
func (r *record) request() protocol.Object { return r.body.Object("request") }

// address names the instance that the task's call was sent to.
func (r *record) address() bus.Address {
	return bus.Address{Service: r.Job.Service, Instance: r.Ticket.Instance}
}

// hold is how long the worker must keep the task's call.
func (r *record) hold() time.Duration { return time.Until(r.EndBy) + time.Minute }

// due returns when a task that has not ended must fail.
func (r *record) due() time.Time {
	if r.Phase == phaseQueued && !r.Started {
		return r.StartBy
	}
	return r.EndBy
}

func (r *record) isOverdue() bool { return !r.Phase.isFinal() && time.Now().After(r.due()) }

// overdue words the end of a task that is overdue.
func (r *record) overdue() error {
	if r.Phase == phaseQueued && !r.Started {
		return protocol.Failuref(protocol.Unavailable,
			"the service %q could not start the task by %s; it did not run, and never will", r.Job.Service, stamp(r.StartBy))
	}
	return protocol.Failuref(protocol.Timeout, "the task did not end by %s and was cancelled; it may have taken effect", stamp(r.EndBy))
}

func (r *record) queue(delay time.Duration) {
	r.Phase, r.NotBefore = phaseQueued, time.Now().Add(delay)
	r.Message = "waiting for " + r.Job.Service + " until " + stamp(r.due())
}

func (r *record) complete(result protocol.Object) {
	r.Phase, r.Message = phaseCompleted, ""
	r.setBody(protocol.Object(nil).With("result", result.WithDefault("resultType", []byte(`"complete"`))))
}

// fail ends the task with what a plain call would have got for that error.
func (r *record) fail(err error) {
	r.refusal, _ = errors.AsType[*call.Refusal](err)
	if mistake, ok := errors.AsType[call.Mistake](err); ok {
		r.complete(protocol.ToolError(mistake.Error()))
	} else {
		r.failWith(protocol.Marshal(protocol.AsError(err)))
	}
}

func (r *record) failWith(failure protocol.Object) {
	r.Phase, r.Message = phaseFailed, brief(failure.Reportable())
	r.setBody(protocol.Object(nil).With("error", failure))
}

func (r *record) cancel() {
	r.Phase, r.Message = phaseCancelled, ""
	r.setBody(protocol.Object("{}"))
}

func brief(text string) string {
	if len(text) <= maxMessage {
		return text
	}
	return string([]rune(text[:maxMessage]))
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }
