// Package admin shows and manages the whole fabric from any edge: over HTTP for weft
// and the console, and as the manager tools for clients with an admin role.
//
// Each edge reports itself and its calls on the bus, and keeps what all of them
// report. So no question waits for another edge, and a dead edge's last calls outlive it.
package admin

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge"
	"github.com/weft-mcp/weft/internal/edge/admin/api"
	"github.com/weft-mcp/weft/internal/redact"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

// A busy edge reports at each reportInterval, and an idle one at each bus.BeatInterval.
const reportInterval = 250 * time.Millisecond

// Admin is one edge's admin API.
type Admin struct {
	recorder *recorder
	history  *history
	roster   *roster
	finders  finders
	signIn   *signIn

	// Start sets these.
	edge *edge.Edge
	conn *bus.Conn
	self api.Edge
}

// report is what an edge tells all edges. A long one comes in several.
type report struct {
	Edge       api.Edge                     `json:"edge"`
	Leaving    bool                         `json:"leaving,omitempty"`
	Histograms map[string]*latencyHistogram `json:"tallies,omitempty"`
	Calls      []api.Call                   `json:"calls,omitempty"`
}

// New plugs an admin API into the options of an edge. Start must precede the edge's first client.
func New(options *edge.Options) *Admin {
	a := &Admin{recorder: newRecorder(), history: newHistory(time.Now()), roster: newRoster(), signIn: newSignIn()}
	options.Observers = append(options.Observers, a.recorder.observe)
	options.Manager = &edge.Manager{Tools: []byte(managerTools), Call: a.callTool}
	return a
}

// Start joins the other edges. Address says where clients reach this one. Stop must precede the edge's Close.
func (a *Admin) Start(e *edge.Edge, conn *bus.Conn, address string, embedsBus bool) (stop func(), err error) {
	a.edge, a.conn = e, conn
	a.self = api.Edge{
		ID: e.ID(), Process: version.Process(), Address: address, Version: version.String(),
		Started: time.Now(), Bus: api.Bus{Embedded: embedsBus},
	}
	metNewEdge := make(chan struct{}, 1)
	unsubscribe, err := conn.Subscribe(a.subject("*"), func(msg *nats.Msg) {
		var r report
		if json.Unmarshal(msg.Data, &r) == nil && r.Edge.ID != a.self.ID && a.take(&r) && len(metNewEdge) == 0 {
			metNewEdge <- struct{}{}
		}
	})
	if err != nil {
		return nil, err
	}
	a.report(false)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { a.keepReporting(ctx, metNewEdge) })
	return func() {
		cancel()
		running.Wait()
		unsubscribe()
	}, nil
}

func (a *Admin) subject(edge string) string { return a.conn.Fabric + ".report." + edge }

func (a *Admin) keepReporting(ctx context.Context, metNewEdge <-chan struct{}) {
	ticker := time.NewTicker(reportInterval)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			a.report(true)
			return
		case <-metNewEdge:
		case <-ticker.C:
			if a.recorder.isEmpty() && time.Since(last) < bus.BeatInterval {
				continue
			}
		}
		a.report(false)
		last = time.Now()
	}
}

// report tells all edges, this one too, what has happened here since the last one.
func (a *Admin) report(leaving bool) {
	self, nc := a.self, a.conn.NATS
	self.Bus.Server, self.Bus.Version, self.Bus.Cluster = nc.ConnectedServerName(), nc.ConnectedServerVersion(), nc.ConnectedClusterName()
	switch err := a.edge.Ready(); {
	case errors.Is(err, edge.ErrDraining):
		self.Health = api.Health{State: api.Draining, Why: "it is shutting down"}
	case err != nil:
		self.Health = api.Health{State: api.Down, Why: err.Error()}
	default:
		self.Health = healthWith(a.edge.RulesProblem(), a.edge.StoreProblem())
	}
	for _, part := range a.recorder.flush() {
		part.Edge, part.Leaving = self, leaving
		_ = nc.Publish(a.subject(self.ID), protocol.Marshal(part)) // Edges that miss it show fewer calls.
		a.take(part)
	}
}

func healthWith(problems ...error) api.Health {
	if all := errors.Join(problems...); all != nil {
		return api.Health{State: api.Degraded, Why: redact.Cut(strings.ReplaceAll(all.Error(), "\n", "; "), maxText)}
	}
	return api.Health{State: api.Up}
}

// take reports whether the edge is new to this one.
func (a *Admin) take(r *report) bool {
	now := time.Now()
	a.history.add(r, now)
	return a.roster.onReport(r.Edge, r.Leaving, now)
}
