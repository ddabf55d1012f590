package chaos

import (
	"slices"
	"strings"

	"github.com/weft-mcp/weft/protocol"
)

// Task is one call that was to become a task.
type Task struct {
	// Span lasts until a final state was fetched, or else until the last request about the task.
	Span     Span
	Token    string
	ReadOnly bool
	// Edge took the call.
	Edge int
	// ID is empty if no handle came, and Refusal is the reason that came instead.
	ID      string
	Refusal protocol.Reason
	// Question is nil unless the tool asks one.
	Question *Question
	// Ends holds each final state that was fetched, and Unknown says that a fetch found no such task.
	Ends    []Answer
	Unknown bool
	// Reopened is a status that is not final, and was fetched after one that is.
	Reopened string
}

func (h *History) taskBreaches(task Task) (b breaches) {
	runs := h.Runs[task.Token]
	b.add(len(runs) > 1 && !task.ReadOnly, "a task that writes ran twice")
	if task.Refusal != "" {
		b.add(len(runs) > 0 && task.Refusal != protocol.OutcomeUnknown, "a task that ran was said not to have")
		isOfStore := task.Refusal == protocol.Unavailable || task.Refusal == protocol.OutcomeUnknown
		b.add(!isOfStore || !h.during(task.Span, stopsStore, silences(Edge, task.Edge)), "a task was refused with no fault that can cause that")
	}
	b.add(task.Unknown, "an acknowledged task was lost")
	b.add(task.ID != "" && !task.Unknown && len(task.Ends) == 0, "a task never ended")
	b.add(task.Reopened != "", "a final task was unfinished again")
	if len(task.Ends) == 0 {
		return b
	}
	end := task.Ends[0]
	b.add(slices.ContainsFunc(task.Ends, func(other Answer) bool { return other != end }), "a final state changed")
	switch {
	case end.Failed:
		b.add(task.ReadOnly || end.Reason != protocol.OutcomeUnknown, "a task failed that could have run")
		b.add(!h.mayHaveLostWorker(task), "a task failed although an edge could reach its worker")
	case task.Question != nil:
		b = append(b, task.Question.breaches(end.Text)...)
	default:
		b.add(len(runs) == 0 || !strings.HasSuffix(end.Text, " "+task.Token), "a task has a result that is not its own")
	}
	return b
}

// mayHaveLostWorker reports whether a task's worker can have been out of every edge's reach for longer than edges wait.
// One fault that leaves it alive is too short for that, unless it is the cut of a route.
func (h *History) mayHaveLostWorker(task Task) bool {
	workers := h.Runs[task.Token]
	faults := h.count(task.Span, hits(Worker, workers, Freeze, Cut, Restart))
	return h.during(task.Span, hits(Worker, workers, Kill), hits(Route, nil, Cut)) || faults > 1 || faults == 1 && h.during(task.Span, stopsStore)
}
