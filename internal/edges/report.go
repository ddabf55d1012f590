package edges

import (
	"slices"
	"time"

	"github.com/weft-mcp/weft/bus"
)

const (
	reportFormat = 1
	// maxReportSize keeps a report in one NATS message. Instances beyond it, past about 10,000, go unreported.
	maxReportSize = 512 << 10
	// heardWithin is how recent a beat must be to show that an edge reaches an instance now.
	heardWithin = 2500 * time.Millisecond
	// provenAfter is how many reports in a row must list an instance that this edge lacks.
	// One that is starting or stopping differs between edges for one or two.
	provenAfter = 3
)

// report is what an edge stores about itself each second.
type report struct {
	Format int `json:"v"`
	// Node is the id of the edge's nats-server.
	Node string `json:"node"`
	// Aside says that the edge fails /readyz for what it lacks.
	Aside bool `json:"aside,omitempty"`
	// Blind says that it cannot read the store just now. A node that misses the cluster's own leader passes on writes, but refuses reads.
	Blind bool `json:"blind,omitempty"`
	// Heard has the instances that have just beaten, and Quiet the others that the edge has not given up.
	Heard instances `json:"heard"`
	Quiet instances `json:"quiet,omitempty"`
}

// instances has ids by service.
type instances map[string][]string

func (in instances) has(at bus.Address) bool { return slices.Contains(in[at.Service], at.Instance) }

func (in instances) all(yield func(bus.Address) bool) {
	for service, ids := range in {
		for _, id := range ids {
			if !yield(bus.Address{Service: service, Instance: id}) {
				return
			}
		}
	}
}

func (in instances) count() (n int) {
	for _, ids := range in {
		n += len(ids)
	}
	return n
}

// newReport counts the targets that have beaten after that time as heard.
func newReport(node string, targets []*bus.Target, after time.Time) report {
	r, size := report{Format: reportFormat, Node: node, Heard: instances{}, Quiet: instances{}}, 0
	for _, target := range targets {
		size += len(target.Service) + len(target.Instance) + len(`"":[""],`)
		if size > maxReportSize {
			break
		}
		list := r.Quiet
		if target.LastBeat().After(after) {
			list = r.Heard
		}
		list[target.Service] = append(list[target.Service], target.Instance)
	}
	return r
}

func (r *report) lists(at bus.Address) bool { return r.Heard.has(at) || r.Quiet.has(at) }

// outranks says which of two edges stays ready when each lacks instances of the other. Edges on one node rank alike.
func (r *report) outranks(other *report) bool {
	if own, others := r.Heard.count(), other.Heard.count(); own != others {
		return own > others
	}
	return r.Node < other.Node
}

// witness is another edge, as the store shows it.
type witness struct {
	report
	revision uint64
	written  time.Time // by the store's clock
	changed  time.Time // when this edge first read that revision
	// lacked counts, for each instance that it hears and this edge does not, the reports in a row that said so.
	lacked map[bus.Address]int
	// outlastedStore says that it was still heard on the bus well after the store had stopped answering.
	outlastedStore bool
}

// compare follows each new report of the witness.
func (w *witness) compare(own *report) {
	lacked := map[bus.Address]int{}
	for at := range w.Heard.all {
		if !own.Heard.has(at) {
			lacked[at] = w.lacked[at] + 1
		}
	}
	w.lacked = lacked
}

// shortfall is what other edges provably reach and this one does not.
type shortfall struct {
	instances []bus.Address
	// service is one of which this edge hears no instance at all, or "".
	service string
	// isOutranked says that one of those edges is ready, and has the better claim to stay so.
	isOutranked bool
}

func shortfallOf(own *report, witnesses map[string]*witness) (s shortfall) {
	for _, w := range witnesses {
		for at, reports := range w.lacked {
			if reports < provenAfter || own.Heard.has(at) {
				continue
			}
			s.instances = append(s.instances, at)
			if len(own.Heard[at.Service]) == 0 {
				s.service = max(s.service, at.Service)
			}
			// An edge that has stepped aside stays so, or the two would take turns as instances come and go.
			s.isOutranked = s.isOutranked || !w.Aside && !w.Blind && (own.Aside || w.outranks(own))
		}
	}
	return s
}
