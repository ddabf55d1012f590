package metrics

import (
	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/telemetry"
)

var (
	workerReady     = telemetry.Describe("weft_worker_ready", "Whether /readyz says that the worker serves.")
	workerInstances = telemetry.Describe("weft_worker_instances", "Instances in this process, by state.", "service", "state")
	workerCapacity  = telemetry.Describe("weft_worker_capacity", "Calls that this process can run at once.", "service")
	workerRunning   = telemetry.Describe("weft_worker_requests_running", "Calls that are running.", "service")
	workerWaiting   = telemetry.Describe("weft_worker_requests_waiting", "Calls that wait for a free place.", "service")
	workerProcesses = telemetry.Describe("weft_worker_processes", "Processes, or remote sessions, of a hosted server.", "service")
	workerEvicted   = telemetry.Describe("weft_worker_processes_evicted", "Those that were stopped to make room, since the server was last set up.", "service")
	workerDevices   = telemetry.Describe("weft_worker_devices", "Devices that this bridge knows, online and offline.", "service", "state")
)

// serviceTotals adds up the instances of one service. A server that is being replaced has two.
type serviceTotals struct {
	states                     map[string]int
	capacity, running, waiting int
	devices                    host.DeviceCount
	pool                       bus.PoolUsage
}

func (t *serviceTotals) add(status host.Status) {
	t.states[stateOf(status)]++
	t.capacity += status.Capacity
	t.running += status.Running
	t.waiting += status.Waiting
	t.pool.Open += status.Pool.Open
	t.pool.Max += status.Pool.Max
	t.pool.Evicted += status.Pool.Evicted
	t.devices.Online += status.Devices.Online
	t.devices.All += status.Devices.All
}

func (t *serviceTotals) write(s telemetry.Scrape, service string) {
	for state, count := range t.states {
		s.Gauge(workerInstances, count, service, state)
	}
	s.Gauge(workerCapacity, t.capacity, service)
	s.Gauge(workerRunning, t.running, service)
	s.Gauge(workerWaiting, t.waiting, service)
	if t.pool.Max > 0 {
		s.Gauge(workerProcesses, t.pool.Open, service)
		s.Gauge(workerEvicted, t.pool.Evicted, service)
	}
	if t.devices.All > 0 {
		s.Gauge(workerDevices, t.devices.Online, service, "online")
		s.Gauge(workerDevices, t.devices.All-t.devices.Online, service, "offline")
	}
}

func stateOf(status host.Status) string {
	return telemetry.StateOf(status.Described, status.Failing, status.Draining)
}

// collect writes the gauges of one scrape.
func (m *Worker) collect(s telemetry.Scrape) {
	services := map[string]*serviceTotals{}
	all, _ := m.statuses()
	for _, status := range all {
		if services[status.Service] == nil {
			services[status.Service] = &serviceTotals{states: telemetry.NewStates()}
		}
		services[status.Service].add(status)
	}
	for service, totals := range services {
		totals.write(s, service)
	}
	s.Flag(workerReady, m.ready() == nil)
	m.requests.MakeRoom(func(service string) bool { return services[service] != nil })
}
