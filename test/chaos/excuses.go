package chaos

import (
	"slices"
	"time"

	"github.com/weft-mcp/weft/protocol"
)

// Faults overlap, so at most times there is one somewhere. An error is excused only by one that can cause it.

// edgeMourning is how long an edge that has fallen silent can keep the others from giving up a worker.
const edgeMourning = 20 * time.Second

// cause picks faults.
type cause func(Fault) bool

// hits picks those harms to a role, at any of the indexes or, with none, anywhere.
func hits(role Role, indexes []int, harms ...Harm) cause {
	return func(f Fault) bool {
		return f.Role == role && slices.Contains(harms, f.Harm) && (len(indexes) == 0 || slices.Contains(indexes, f.Index))
	}
}

// splitsBus picks what can come between any two programs.
func splitsBus(f Fault) bool { return f.Role == Route || hits(Node, nil, Kill, Freeze)(f) }

// stopsStore picks what can keep the store from answering.
func stopsStore(f Fault) bool { return splitsBus(f) || f.Harm == Fill }

// silences picks what takes a program off the bus, and leaves it alive.
func silences(role Role, indexes ...int) cause { return hits(role, indexes, Freeze, Cut) }

func (h *History) count(span Span, causes ...cause) (n int) {
	for _, f := range h.Faults {
		if f.Span.overlaps(span) && slices.ContainsFunc(causes, func(picks cause) bool { return picks(f) }) {
			n++
		}
	}
	return n
}

func (h *History) during(span Span, causes ...cause) bool { return h.count(span, causes...) > 0 }

// excuses reports whether a fault can have made a call fail for that reason. One worker and one host fail at a time, so the others can always serve.
func (h *History) excuses(call Call, reason protocol.Reason) bool {
	isOnPath := h.during(call.Span, splitsBus, silences(Edge, call.Edges...))
	switch reason {
	case protocol.OutcomeUnknown:
		if call.Isolated {
			return isOnPath || h.during(call.Span, hits(Host, nil, Kill, Freeze, Cut))
		}
		return isOnPath || h.during(call.Span, hits(Worker, h.Runs[call.Token], Kill, Freeze, Cut))
	case protocol.Unavailable:
		// A session may not be in an edge's cache. And a session stays with its host while a silent edge may still reach that.
		recently := Span{call.Span.From.Add(-edgeMourning), call.Span.To}
		return isOnPath || call.Session != "" && h.during(call.Span, stopsStore) ||
			call.Isolated && h.during(recently, hits(Host, nil, Kill, Freeze, Cut)) && h.during(recently, hits(Edge, nil, Kill, Freeze, Cut))
	case protocol.StateLost:
		return call.Isolated // isolationViolations judges it.
	default:
		return false
	}
}
