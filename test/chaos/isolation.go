package chaos

import "github.com/weft-mcp/weft/protocol"

// stay is what an isolated session has seen since a process last answered it.
type stay struct {
	last Call
	// told counts the state_lost that it has heard, and mayBeTold says that one may have been lost with its edge.
	told      int
	mayBeTold bool
}

// isolationViolations checks that each isolated session has one process, or hears state_lost once for each fault that can take it.
func (h *History) isolationViolations() (found []string) {
	stays := map[string]*stay{}
	for _, call := range h.Calls {
		if !call.Isolated {
			continue
		}
		var b breaches
		s := stays[call.Session]
		isNamed := len(call.Answers) > 0 && !call.Answers[0].Failed && call.Question == nil
		switch {
		case s == nil:
		case len(call.Answers) == 0:
			s.mayBeTold = true
		case call.Answers[0].Reason == protocol.StateLost:
			s.told++
			b.add(s.told > h.losses(s, call), "a session heard state_lost more often than its state can have been lost")
		case isNamed && call.Answers[0].Text != s.last.Answers[0].Text:
			b.add(s.told == 0 && !s.mayBeTold, "a session changed its process in silence")
			b.add(s.told == 0 && s.mayBeTold && h.losses(s, call) == 0, "a session lost its process with no fault that can cause that")
		}
		if len(b) > 0 {
			found = append(found, b.of("%+v, after %+v", call, s.last)...)
		}
		if isNamed {
			stays[call.Session] = &stay{last: call}
		}
	}
	return found
}

// losses returns how many faults can have taken a session's process, up to that call.
func (h *History) losses(s *stay, call Call) int {
	var hosts []int // After a first move, the session may be on any.
	if host, ok := h.Hosts[s.last.Answers[0].Text]; ok && s.told <= 1 && !s.mayBeTold {
		hosts = []int{host}
	}
	// A host may know only one node, and so be off the bus while that restarts.
	return h.count(Span{s.last.Span.From, call.Span.To}, splitsBus, hits(Node, nil, Restart), hits(Host, hosts, Kill, Freeze, Cut, Restart))
}
