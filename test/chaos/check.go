package chaos

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/weft-mcp/weft/protocol"
)

// breaches collects the guarantees that one thing has broken.
type breaches []string

func (b *breaches) add(isBroken bool, guarantee string) {
	if isBroken {
		*b = append(*b, guarantee)
	}
}

// of words each breach with what it is about.
func (b breaches) of(format string, details ...any) (violations []string) {
	for _, breach := range b {
		violations = append(violations, breach+": "+fmt.Sprintf(format, details...))
	}
	return violations
}

// Violations returns each breach of a guarantee.
func (h *History) Violations() (found []string) {
	for _, call := range h.Calls {
		found = append(found, h.callBreaches(call).of("%+v, run by %v", call, h.Runs[call.Token])...)
	}
	for _, probe := range h.Probes {
		found = append(found, h.sessionBreaches(probe).of("%+v", probe)...)
	}
	for _, task := range h.Tasks {
		found = append(found, h.taskBreaches(task).of("%+v, run by %v", task, h.Runs[task.Token])...)
	}
	for _, unready := range h.Unready {
		// An edge may know only one node, whose restart it then cannot hide.
		if !h.during(unready.Span, splitsBus, hits(Node, nil, Restart), hits(Edge, []int{unready.Edge}, Freeze, Cut, Restart, Kill)) {
			found = append(found, fmt.Sprintf("an edge was not ready with no fault on it or the bus: %+v", unready))
		}
	}
	return append(found, h.isolationViolations()...)
}

func (h *History) callBreaches(call Call) (b breaches) {
	runs := len(h.Runs[call.Token])
	b.add(runs > 1 && !call.ReadOnly, "a call that writes ran twice")
	b.add(call.Broke && !h.during(call.Span, hits(Edge, call.Edges, Kill)), "a connection broke although its edge lived")
	b.add(len(call.Answers) > 1, "a call got several answers")
	b.add(len(call.Answers) == 0 && (call.Resumable || !call.Broke), "a call got no answer")
	for i, step := range call.Progress {
		b.add(step != i+1, "progress came twice or out of order")
	}
	for _, answer := range call.Answers {
		switch {
		case answer.Failed && answer.Reason == "":
			// An edge whose node is cut off from the rest fails an open question, and the tool then fails by itself.
			b.add(call.Question == nil || h.count(call.Span, hits(Route, nil, Cut)) < 2, "a failure has no reason")
		case answer.Failed:
			b.add(!h.excuses(call, answer.Reason), "a call failed with no fault that can cause that")
			hasRun := runs > 0 || call.Question != nil && call.Question.Asked > 0
			b.add(hasRun && answer.Reason != protocol.OutcomeUnknown, "a call that ran was said not to have")
		case call.Question != nil:
			b = append(b, call.Question.breaches(answer.Text)...)
		case !call.Isolated:
			b.add(!strings.HasSuffix(answer.Text, " "+call.Token), "an answer reached the wrong caller")
			b.add(runs == 0, "a call succeeded without running")
			b.add(len(call.Progress) != call.Steps && call.Resumable, "progress was lost")
		}
	}
	return b
}

func (h *History) sessionBreaches(probe Probe) (b breaches) {
	// Only an edge that can reach neither the other edges nor the store may serve from its cache.
	mayBeCutOff := h.during(probe.Span, splitsBus, silences(Edge, probe.Edge))
	isAnswer := slices.Contains([]int{http.StatusOK, http.StatusNotFound}, probe.Status)
	b.add(probe.Status == http.StatusNotFound && !probe.Ended, "an acknowledged session was lost")
	b.add(probe.Status == http.StatusOK && probe.Ended && !mayBeCutOff, "an ended session returned")
	b.add(!isAnswer && !mayBeCutOff && !h.during(probe.Span, stopsStore), "a session was unavailable with no fault on its path")
	return b
}
