package edges

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

func TestWhatAnEdgeLacks(t *testing.T) {
	steady := func(heard instances) []instances { return []instances{heard, heard, heard} }
	ab, b, bc := instances{"s": {"a", "b"}}, instances{"s": {"b"}}, instances{"s": {"b", "c"}}
	for name, test := range map[string]struct {
		own                report
		others             []instances // the reports of one edge, on the node "m"
		areAside, areBlind bool
		lacks              int
		service            string
		isOutranked        bool
	}{
		"the same":                     {own: report{Heard: ab}, others: steady(ab)},
		"more":                         {own: report{Heard: ab}, others: steady(b)},
		"an instance that has stopped": {own: report{Heard: b}, others: []instances{ab, ab, b}},
		"an instance that starts":      {own: report{Heard: b}, others: []instances{b, ab, ab}},
		"one that comes and goes":      {own: report{Heard: b}, others: []instances{ab, ab, b, ab, ab}},
		"an instance":                  {own: report{Heard: b}, others: steady(ab), lacks: 1, isOutranked: true},
		"a service":                    {own: report{Heard: instances{"t": {"a", "b"}}}, others: steady(b), lacks: 1, service: "s"},
		"each one, on the first node":  {own: report{Heard: ab, Node: "a"}, others: steady(bc), lacks: 1},
		"each one, on the last node":   {own: report{Heard: ab, Node: "z"}, others: steady(bc), lacks: 1, isOutranked: true},
		"the other is aside already":   {own: report{Heard: ab, Node: "z"}, others: steady(bc), areAside: true, lacks: 1},
		"the other cannot read":        {own: report{Heard: ab, Node: "z"}, others: steady(bc), areBlind: true, lacks: 1},
		"this one is aside already":    {own: report{Heard: ab, Node: "a", Aside: true}, others: steady(bc), lacks: 1, isOutranked: true},
	} {
		other := &witness{}
		for _, heard := range test.others {
			other.report = report{Node: "m", Heard: heard, Aside: test.areAside, Blind: test.areBlind}
			other.compare(&test.own)
		}
		short := shortfallOf(&test.own, map[string]*witness{"other": other})
		assert.Len(t, short.instances, test.lacks, name)
		assert.Equal(t, test.service, short.service, name)
		assert.Equal(t, test.isOutranked, short.isOutranked, name)
	}
}

func TestWhenAnInstanceIsGone(t *testing.T) {
	at, now := bus.Address{Service: "s", Instance: "a"}, time.Now()
	lists, longAgo := instances{"s": {"a"}}, now.Add(-2*deadAfter)
	for name, test := range map[string]struct {
		change                 func(*Roster, *witness)
		isGone, isOutOfService bool
	}{
		"no edge hears it":               {func(*Roster, *witness) {}, true, true},
		"another hears it":               {func(_ *Roster, w *witness) { w.Heard = lists }, false, false},
		"another has not given it up":    {func(_ *Roster, w *witness) { w.Quiet = lists }, false, false},
		"a report is older than its use": {func(_ *Roster, w *witness) { w.written = longAgo }, false, false},
		"the store is away":              {func(r *Roster, _ *witness) { r.isAnswering = false }, false, false},
		"this edge was frozen":           {func(r *Roster, _ *witness) { r.answeredAt = now.Add(-2 * currentFor) }, false, false},
		"a single server":                {func(r *Roster, _ *witness) { r.isClustered, r.isAnswering = false, false }, true, true},
		"a dead edge heard it":           {func(_ *Roster, w *witness) { w.Heard, w.changed = lists, longAgo }, true, true},
		"a silent one, in an election": {func(r *Roster, w *witness) {
			w.Heard, w.changed, r.answeredFrom = lists, longAgo, now.Add(-time.Second)
		}, false, false},
		"one that is aside hears it": {func(r *Roster, w *witness) { w.Heard, w.Aside, r.isStuck = lists, true, true }, false, true},
		"and this one may yet move":  {func(_ *Roster, w *witness) { w.Heard, w.Aside = lists, true }, false, false},
		"and so is this one": {func(r *Roster, w *witness) {
			w.Heard, w.Aside, r.isStuck, r.problem = lists, true, true, assert.AnError
		}, false, false},
	} {
		other := &witness{written: now, changed: now}
		r := &Roster{isClustered: true, isAnswering: true, answeredFrom: longAgo, answeredAt: now, witnesses: map[string]*witness{"other": other}}
		test.change(r, other)
		assert.Equal(t, test.isGone, r.IsGone(at, now.Add(-time.Minute/4)), name)
		assert.Equal(t, test.isOutOfService, r.IsOutOfService(at, now.Add(-time.Minute/4)), name)
	}
}

func TestAReportFitsOneMessage(t *testing.T) {
	conn, err := bus.Wrap(nil, "", slog.Default())
	assert.NoError(t, err)
	var targets []*bus.Target
	for i := range 50_000 {
		targets = append(targets, conn.NewTarget(bus.Address{Service: fmt.Sprint("service-", i), Instance: bus.NewID()}, true))
	}
	began := time.Now().Add(-time.Nanosecond)
	targets[0].OnBeat(&bus.Beat{})
	r := newReport("node", targets, began)
	assert.Equal(t, instances{"service-0": {targets[0].Instance}}, r.Heard)
	assert.Greater(t, r.Quiet.count(), 10_000)
	assert.Less(t, len(protocol.Marshal(r)), maxReportSize+100)
}
