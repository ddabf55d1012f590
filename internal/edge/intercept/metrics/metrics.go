// Package metrics counts an edge's requests for Prometheus, and shows the state of the fabric.
package metrics

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/telemetry"
	"github.com/weft-mcp/weft/protocol"
)

var (
	edgeReady        = telemetry.Describe("weft_edge_ready", "Whether /readyz says that the edge takes new clients.")
	edgeRulesOK      = telemetry.Describe("weft_edge_rules_ok", "Whether the edge's config has loaded, and its rules are those of most edges.")
	edgeStoreOK      = telemetry.Describe("weft_edge_store_ok", "Whether the edge knows of no failed write to the store, and of no damage.")
	edgeStreams      = telemetry.Describe("weft_edge_streams", "Standing streams of clients at this edge.")
	edgeInFlight     = telemetry.Describe("weft_edge_requests_in_flight", "Requests of this edge that a worker has yet to answer.", "service")
	serviceUp        = telemetry.Describe("weft_service_up", "Whether an instance of the service takes calls.", "service")
	serviceInstances = telemetry.Describe("weft_service_instances", "Instances that beat, by state.", "service", "state")
	serviceCapacity  = telemetry.Describe("weft_service_capacity", "Calls that the serving instances can run at once.", "service")
	serviceTools     = telemetry.Describe("weft_service_tools", "Tools that the service lists.", "service")
	tasksQueued      = telemetry.Describe("weft_tasks_queued", "Tasks that wait for the service, in the whole fabric. Every edge reports the same.", "service")
)

// Edge holds the metrics of an edge.
type Edge struct {
	requests *telemetry.Requests
	edge     atomic.Pointer[edge.Edge]
	conn     atomic.Pointer[bus.Conn]
}

// New registers the metrics of an edge. Observe must be among its observers, and Watch must follow its start.
func New(r *telemetry.Registry) *Edge {
	m := &Edge{requests: r.NewRequests("weft_edge")}
	r.WatchBus(m.conn.Load)
	r.Collect(m.read)
	return m
}

// Watch adds the state of an edge that has started.
func (m *Edge) Watch(e *edge.Edge, conn *bus.Conn) {
	m.edge.Store(e)
	m.conn.Store(conn)
}

// Observe is a call.Observer.
func (m *Edge) Observe(record call.Record) {
	of := telemetry.Labels{Method: record.Method}
	// What the catalog does not hold is a client's own text.
	if e := m.edge.Load(); e != nil && record.Service != "" && e.Catalog().Snapshot().Service(record.Service) != nil {
		of.Service = record.Service
		isNamed := record.Method == protocol.MethodCallTool || record.Method == protocol.MethodGetPrompt
		if isNamed && record.Outcome != call.Denied && record.Outcome != call.Unknown {
			of.Name = record.Name
		}
	}
	m.requests.Add(of, string(record.Outcome), record.Duration)
}

func (m *Edge) read(s telemetry.Scrape) {
	e := m.edge.Load()
	s.Flag(edgeReady, e != nil && e.Ready() == nil)
	if e == nil {
		return
	}
	s.Flag(edgeStoreOK, e.StoreProblem() == nil)
	s.Flag(edgeRulesOK, e.RulesProblem() == nil)
	s.Gauge(edgeStreams, e.StreamCount())
	snapshot := e.Catalog().Snapshot()
	for _, service := range snapshot.Services {
		readService(s, service)
	}
	readQueues(s, e)
	m.requests.MakeRoom(func(service string) bool { return snapshot.Service(service) != nil })
}

func readService(s telemetry.Scrape, service *catalog.Service) {
	states := telemetry.NewStates()
	var inFlight, capacity, tools int
	for _, instance := range service.Instances {
		states[telemetry.StateOf(instance.Manifest != nil, instance.Problem != "", instance.Draining)]++
		inFlight += int(instance.Load())
		if instance.TakesCalls() {
			capacity += instance.Capacity
		}
	}
	if service.Manifest != nil {
		for _, listing := range service.Manifest.Listings {
			tools = max(tools, len(listing.Lists[protocol.Tools].Entries))
		}
	}
	for state, count := range states {
		s.Gauge(serviceInstances, count, service.Name, state)
	}
	s.Flag(serviceUp, states[telemetry.Serving] > 0, service.Name)
	s.Gauge(serviceCapacity, capacity, service.Name)
	s.Gauge(serviceTools, tools, service.Name)
	s.Gauge(edgeInFlight, inFlight, service.Name)
}

// readQueues leaves the queues out while the store does not answer.
func readQueues(s telemetry.Scrape, e *edge.Edge) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	depths, err := e.Tasks().Depths(ctx)
	if err != nil {
		return
	}
	for _, service := range e.Catalog().Snapshot().Services {
		if depth := depths[service.Name]; depth > 0 || service.Manifest != nil && service.Manifest.HasQueue() {
			s.Gauge(tasksQueued, depth, service.Name)
		}
	}
}
