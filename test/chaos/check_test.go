package chaos

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/protocol"
)

var span = Span{time.Unix(100, 0), time.Unix(110, 0)}

func fault(harm Harm, role Role, index int) Fault { return Fault{span, harm, role, index} }

func failure(reason protocol.Reason) []Answer { return []Answer{{Failed: true, Reason: reason}} }

// assertFinds takes "" for no violation.
func assertFinds(t *testing.T, breach string, history *History) {
	t.Helper()
	violations := history.Violations()
	if breach == "" {
		assert.Empty(t, violations, "%+v", history)
	} else if assert.Len(t, violations, 1, "%s: %+v", breach, history) {
		assert.Contains(t, violations[0], breach)
	}
}

func soundCall() *History {
	return &History{
		Calls: []Call{{Span: span, Token: "t", Edges: []int{0}, Resumable: true, Steps: 2, Progress: []int{1, 2}, Answers: []Answer{{Text: "done t"}}}},
		Runs:  map[string][]int{"t": {1}},
	}
}

func TestCheckerFindsEachBreach(t *testing.T) {
	for _, c := range []struct {
		breach string
		spoil  func(*History)
	}{
		{"", func(*History) {}},
		{"ran twice", func(h *History) { h.Runs["t"] = []int{1, 2} }},
		{"without running", func(h *History) { h.Runs = nil }},
		{"several answers", func(h *History) { h.Calls[0].Answers = []Answer{{Text: "done t"}, {Text: "done t"}} }},
		{"no answer", func(h *History) { h.Calls[0].Answers = nil }},
		{"wrong caller", func(h *History) { h.Calls[0].Answers[0].Text = "done u" }},
		{"out of order", func(h *History) { h.Calls[0].Progress = []int{1, 1} }},
		{"progress was lost", func(h *History) { h.Calls[0].Progress = []int{1} }},
		{"", func(h *History) { h.Calls[0].Broke, h.Faults = true, []Fault{fault(Kill, Edge, 0)} }},
		{"connection broke", func(h *History) {
			h.Calls[0].Broke, h.Faults = true, []Fault{fault(Kill, Edge, 1), fault(Cut, Edge, 0)}
		}},
		{"said not to have", func(h *History) {
			h.Calls[0].Answers, h.Faults = failure(protocol.Unavailable), []Fault{fault(Kill, Node, 1)}
		}},
		{"no reason", func(h *History) { h.Calls[0].Answers, h.Faults = failure(""), []Fault{fault(Kill, Worker, 1)} }},
		{"session was lost", func(h *History) {
			h.Probes, h.Faults = []Probe{{Span: span, Status: 404}}, []Fault{fault(Kill, Node, 0)}
		}},
		{"session returned", func(h *History) {
			h.Probes, h.Faults = []Probe{{Span: span, Status: 200, Ended: true}}, []Fault{fault(Fill, Node, 0)}
		}},
		{"session was unavailable", func(h *History) {
			h.Probes, h.Faults = []Probe{{Span: span, Status: 503}}, []Fault{fault(Cut, Edge, 1)}
		}},
		{"", func(h *History) {
			h.Probes, h.Faults = []Probe{{Span: span, Status: 503}}, []Fault{fault(Fill, Node, 0)}
		}},
		{"", func(h *History) { h.Unready, h.Faults = []Unready{{Span: span}}, []Fault{fault(Cut, Route, 1)} }},
		{"not ready", func(h *History) {
			h.Unready, h.Faults = []Unready{{Span: span}}, []Fault{fault(Kill, Worker, 0), fault(Kill, Edge, 1), fault(Fill, Node, 0)}
		}},
	} {
		history := soundCall()
		c.spoil(history)
		assertFinds(t, c.breach, history)
	}
}

func TestOnlyAFaultThatCanCauseAnErrorExcusesIt(t *testing.T) {
	shared, inSession, isolated := Call{}, Call{Session: "s"}, Call{Session: "s", Isolated: true}
	for _, c := range []struct {
		call            Call
		reason          protocol.Reason
		enough, useless []Fault // each of the first alone, and all of the others together
	}{
		{
			shared, protocol.OutcomeUnknown,
			[]Fault{fault(Kill, Worker, 1), fault(Freeze, Worker, 1), fault(Cut, Edge, 0), fault(Freeze, Node, 2), fault(Cut, Route, 2)},
			[]Fault{
				fault(Restart, Worker, 1), fault(Kill, Worker, 2), fault(Kill, Host, 1), fault(Kill, Edge, 0), fault(Cut, Edge, 1),
				fault(Fill, Node, 0), fault(Restart, Node, 0), {Span{span.To, span.To}, Kill, Worker, 1},
			},
		},
		{shared, protocol.Unavailable, []Fault{fault(Cut, Edge, 0), fault(Kill, Node, 0)}, []Fault{fault(Kill, Worker, 1), fault(Fill, Node, 0)}},
		{inSession, protocol.Unavailable, []Fault{fault(Fill, Node, 0)}, []Fault{fault(Kill, Host, 1), fault(Kill, Edge, 1)}},
		{isolated, protocol.Unavailable, []Fault{fault(Cut, Route, 0)}, []Fault{fault(Kill, Host, 1), fault(Restart, Edge, 1)}},
		{isolated, protocol.OutcomeUnknown, []Fault{fault(Kill, Host, 0)}, []Fault{fault(Kill, Worker, 1), fault(Restart, Host, 0)}},
		{shared, protocol.StateLost, nil, []Fault{fault(Kill, Worker, 1), fault(Kill, Node, 0)}},
		{shared, protocol.Overloaded, nil, []Fault{fault(Kill, Worker, 1), fault(Kill, Node, 0)}},
	} {
		c.call.Span, c.call.Token, c.call.Edges, c.call.Answers = span, "t", []int{0}, failure(c.reason)
		history := &History{Calls: []Call{c.call}, Faults: c.useless}
		if c.reason == protocol.OutcomeUnknown {
			history.Runs = map[string][]int{"t": {1}}
		}
		assertFinds(t, "no fault that can cause that", history)
		for _, enough := range c.enough {
			history.Faults = []Fault{enough}
			assertFinds(t, "", history)
		}
	}
}

func TestCheckerFollowsAnIsolatedSession(t *testing.T) {
	const lost, broke = "lost", "broke"
	ownHost, otherHost, edge := fault(Kill, Host, 0), fault(Kill, Host, 1), fault(Kill, Edge, 0)
	for _, c := range []struct {
		breach string
		seen   []string
		faults []Fault
	}{
		{"", []string{"a", "a"}, nil},
		{"", []string{"a", lost, "b", "b"}, []Fault{ownHost}},
		{"", []string{"a", lost, "b"}, []Fault{fault(Restart, Host, 0)}},
		{"", []string{"a", lost, "b"}, []Fault{fault(Cut, Route, 0)}},
		{"", []string{"a", lost, lost, "c"}, []Fault{ownHost, otherHost}},
		{"", []string{"a", broke, "b"}, []Fault{ownHost, edge}},
		{"in silence", []string{"a", "b"}, []Fault{ownHost}},
		{"in silence", []string{"a", lost, "b", "a"}, []Fault{fault(Cut, Route, 0)}},
		{"more often", []string{"a", lost, lost, "b"}, []Fault{ownHost}},
		{"more often", []string{"a", lost, "b"}, []Fault{otherHost, fault(Fill, Node, 0), fault(Cut, Edge, 0)}},
		{"lost its process", []string{"a", broke, "b"}, []Fault{edge}},
	} {
		history := &History{Faults: c.faults, Hosts: map[string]int{"a": 0, "b": 1, "c": 2}}
		for _, seen := range c.seen {
			call := Call{Span: span, Session: "s", Isolated: true, Edges: []int{0}, Answers: []Answer{{Text: seen}}}
			switch seen {
			case lost:
				call.Answers = failure(protocol.StateLost)
			case broke:
				call.Answers, call.Broke = nil, true
			}
			history.Calls = append(history.Calls, call, Call{Span: span, Session: "other", Isolated: true, Answers: []Answer{{Text: "z"}}})
		}
		assertFinds(t, c.breach, history)
	}
}

func TestCheckerWantsAQuestionAnsweredOnce(t *testing.T) {
	replies := []Reply{{"<0>", false}, {"<1>", true}, {"<2>", true}}
	for _, c := range []struct {
		breach, result string
		asked          int
	}{
		{"", "hello <1>", 1},
		{"", "hello <0>", 1},
		{"replaced", "hello <2>", 1},
		{"answered twice", "hello <0>, <1>", 1},
		{"answered twice", "hello <1>, <1>", 1},
		{"never gave", "hello <7>", 1},
		{"asked twice", "hello <1>", 2},
	} {
		question, answers := &Question{c.asked, replies}, []Answer{{Text: c.result}}
		assertFinds(t, c.breach, &History{Calls: []Call{{Question: question, Answers: answers}}})
		assertFinds(t, c.breach, &History{Tasks: []Task{{ID: "id", Question: question, Ends: answers}}})
	}
}

func TestCheckerFindsEachBreachOfATask(t *testing.T) {
	fail := func(faults ...Fault) func(*History, *Task) {
		return func(h *History, task *Task) { task.Ends, h.Faults = failure(protocol.OutcomeUnknown), faults }
	}
	refuse := func(reason protocol.Reason, faults ...Fault) func(*History, *Task) {
		return func(h *History, task *Task) {
			task.ID, task.Ends, task.Refusal, h.Faults, h.Runs = "", nil, reason, faults, nil
		}
	}
	for _, c := range []struct {
		breach string
		spoil  func(*History, *Task)
	}{
		{"", func(*History, *Task) {}},
		{"ran twice", func(h *History, _ *Task) { h.Runs["t"] = []int{1, 2} }},
		{"not its own", func(h *History, _ *Task) { h.Runs = nil }},
		{"was lost", func(_ *History, task *Task) { task.Unknown = true }},
		{"never ended", func(_ *History, task *Task) { task.Ends = nil }},
		{"state changed", func(_ *History, task *Task) { task.Ends = append(task.Ends, Answer{}) }},
		{"unfinished again", func(h *History, task *Task) { task.Reopened, h.Faults = "working", []Fault{fault(Cut, Route, 0)} }},
		{"", fail(fault(Kill, Worker, 1))},
		{"", fail(fault(Freeze, Worker, 1), fault(Freeze, Node, 0))},
		{"could reach its worker", fail(fault(Freeze, Worker, 1), fault(Kill, Worker, 0), fault(Kill, Edge, 0))},
		{"could reach its worker", fail(fault(Kill, Node, 0), fault(Fill, Node, 0))},
		{"", refuse(protocol.Unavailable, fault(Fill, Node, 0))},
		{"was refused", refuse(protocol.Unavailable, fault(Kill, Worker, 0), fault(Cut, Edge, 1))},
		{"was refused", refuse(protocol.Overloaded, fault(Fill, Node, 0))},
		{"said not to have", func(h *History, task *Task) {
			task.Refusal, h.Faults = protocol.Unavailable, []Fault{fault(Fill, Node, 0)}
		}},
	} {
		history := &History{Tasks: []Task{{Span: span, Token: "t", ID: "id", Ends: []Answer{{Text: "done t"}}}}, Runs: map[string][]int{"t": {1}}}
		c.spoil(history, &history.Tasks[0])
		assertFinds(t, c.breach, history)
	}
}
