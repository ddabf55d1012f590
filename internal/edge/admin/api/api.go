// Package api holds the documents of the admin API, which the edge writes and
// weft, the console and the manager tools show. docs/console.md lists its routes.
package api

import (
	"time"

	"github.com/weft-mcp/weft/protocol"
)

// Prefix is what every path of the API starts with.
const Prefix = "/admin/"

// Failure is the body of a response with an error status. A JSON-RPC error fits it too.
type Failure struct {
	Error struct {
		Code    int             `json:"code,omitempty"`
		Message string          `json:"message"`
		Data    protocol.Object `json:"data,omitempty"`
	} `json:"error"`
}

// State says how a part of the fabric is doing.
type State string

// The states.
const (
	Up       State = "up"
	Starting State = "starting"
	Draining State = "draining"
	Degraded State = "degraded" // it serves, but not in full, or not as its settings say
	Down     State = "down"
)

// Health is a State and its cause. With Up, that is empty or a warning.
type Health struct {
	State State  `json:"state"`
	Why   string `json:"why,omitempty"`
}

// Status is the whole fabric at one moment.
type Status struct {
	Fabric string `json:"fabric"`
	// Edge is the id of the edge that answers.
	Edge     string    `json:"edge"`
	Edges    []Edge    `json:"edges"`
	Services []Service `json:"services"`
	// Traffic is that of all services in the last minute.
	Traffic Traffic `json:"traffic"`
}

// Edge is one edge, as it last described itself.
type Edge struct {
	ID string `json:"id"`
	Health
	Process string    `json:"process"`
	Address string    `json:"address"`
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	Bus     Bus       `json:"bus"`
}

// Bus is the NATS server that an edge is connected to.
type Bus struct {
	Server   string `json:"server"`
	Version  string `json:"version"`
	Cluster  string `json:"cluster,omitempty"`
	Embedded bool   `json:"embedded,omitempty"`
}

// Service is one service with its instances, those that were lost lately among them.
type Service struct {
	Name string `json:"name"`
	Health
	// Server is the name and version that the server gives itself.
	Server    string `json:"server,omitempty"`
	Isolation string `json:"isolation"`
	Tools     int    `json:"tools"`
	Prompts   int    `json:"prompts"`
	Resources int    `json:"resources"`
	// Faults names the entries of its lists that clients or models would refuse, and why.
	Faults []string `json:"faults,omitempty"`
	// Workers counts the instances that still beat.
	Workers   int        `json:"workers"`
	Instances []Instance `json:"instances"`
	// Fleet says that the service stands for devices. Devices then counts them, and lists a few that are offline.
	Fleet   bool     `json:"fleet,omitempty"`
	Devices *Devices `json:"devices,omitempty"`
	Traffic Traffic  `json:"traffic"`
}

// Instance is one worker's share of a service.
type Instance struct {
	ID string `json:"id"`
	Health
	Process  string `json:"process,omitempty"`
	Capacity int    `json:"capacity,omitempty"`
	// Unapplied says why an edit of its settings has not taken effect.
	Unapplied string `json:"unapplied,omitempty"`
	// Processes is set for a hosted server.
	Processes Processes `json:"processes,omitzero"`
}

// Processes counts an instance's processes, or its sessions with a remote server.
type Processes struct {
	Open int `json:"open"`
	Max  int `json:"max"`
	// Evicted counts those that were stopped to make room for others.
	Evicted int `json:"evicted"`
}

// Traffic sums up the calls of a period.
type Traffic struct {
	Calls  int `json:"calls"`
	Errors int `json:"errors"`
	// Seconds is the length of the period.
	Seconds float64 `json:"seconds"`
	// P50 and P99 are in milliseconds, and within a tenth of the true value.
	P50 float64 `json:"p50_ms"`
	P99 float64 `json:"p99_ms"`
}

// Series is the traffic of equal periods, the oldest first.
type Series struct {
	End    time.Time `json:"end"`
	Points []Traffic `json:"points"`
}

// Call is one finished call. It holds neither arguments nor a result.
type Call struct {
	Time    time.Time `json:"time"`
	Millis  float64   `json:"duration_ms"`
	Edge    string    `json:"edge"`
	User    string    `json:"user,omitempty"`
	Method  string    `json:"method,omitempty"`
	Service string    `json:"service,omitempty"`
	Name    string    `json:"name,omitempty"`
	Outcome string    `json:"outcome"`
	Failed  bool      `json:"failed,omitempty"`
	Why     string    `json:"why,omitempty"`
	// Skipped counts the calls of this service, just after this one, that were too many to keep.
	Skipped int `json:"skipped,omitempty"`
}

// Devices is a page of one fleet's devices, as its tool "devices" returns it.
type Devices struct {
	Kind       string                    `json:"kind"`
	Total      int                       `json:"total"`
	Online     int                       `json:"online"`
	Offline    int                       `json:"offline"`
	Labels     map[string]map[string]int `json:"labels,omitempty"`
	Devices    []Device                  `json:"devices"`
	NextCursor string                    `json:"nextCursor,omitempty"`
	// Problem says why the fleet could not be asked.
	Problem string `json:"problem,omitempty"`
}

// Device is one member of a fleet.
type Device struct {
	ID       string            `json:"id"`
	State    string            `json:"state"`
	Why      string            `json:"why,omitempty"`
	LastSeen time.Time         `json:"lastSeen,omitzero"`
	Labels   map[string]string `json:"labels,omitempty"`
}

// Tasks is a page of the tasks of all users, the most recently changed first.
type Tasks struct {
	Tasks      []Task `json:"tasks"`
	NextCursor uint64 `json:"nextCursor,omitempty"`
}

// Task is one stored call. It holds neither arguments nor a result.
type Task struct {
	ID      string    `json:"id"`
	User    string    `json:"user"`
	Service string    `json:"service"`
	Tool    string    `json:"tool"`
	State   string    `json:"state"`
	Message string    `json:"message,omitempty"`
	Created time.Time `json:"created"`
	Updated time.Time `json:"updated"`
	Expires time.Time `json:"expires"`
}

// Logs are the latest lines of a service's workers, the oldest first.
type Logs struct {
	Lines []LogLine `json:"lines"`
	// Problems names the instances that gave none, and why.
	Problems []string `json:"problems,omitempty"`
}

// LogLine is one record of a worker's log.
type LogLine struct {
	Time    time.Time `json:"time"`
	Level   string    `json:"level"`
	Text    string    `json:"text"`
	Process string    `json:"process"`
}

// Restart lists the instances that have restarted their server, and why any other has not.
type Restart struct {
	Restarted []string `json:"restarted"`
	Problems  []string `json:"problems,omitempty"`
}

// View is a configured selection.
type View struct {
	Name     string   `json:"name"`
	Path     string   `json:"path"`
	Services []string `json:"services,omitempty"`
	Compress string   `json:"compress,omitempty"`
	// Tools counts what the view selects, before a caller's roles narrow it.
	Tools int `json:"tools"`
}

// Item is a tool, prompt, resource or resource template.
type Item struct {
	Kind    string `json:"kind"`
	Service string `json:"service"`
	// Name is what a client of /mcp says.
	Name       string          `json:"name"`
	Definition protocol.Object `json:"definition"`
}

// Items is a page of the catalog.
type Items struct {
	Total int    `json:"total"`
	Items []Item `json:"items"`
}
