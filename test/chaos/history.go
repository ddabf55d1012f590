// Package chaos checks Weft's guarantees while its processes are killed, frozen, restarted and cut off,
// routes are cut and disks fill up. The run is a test with the build tag "chaos"; the other files
// record and judge what happened.
package chaos

import (
	"time"

	"github.com/weft-mcp/weft/protocol"
)

// Role is the part that a fault hits.
type Role string

// The roles.
const (
	Node   Role = "node"
	Route  Role = "route" // from the node of that index to the next
	Edge   Role = "edge"
	Worker Role = "worker" // serves a library's server, which all callers share
	Host   Role = "host"   // a worker that runs a stdio process for each session
)

// Harm is what a fault does.
type Harm string

// The harms.
const (
	Kill    Harm = "kill"
	Freeze  Harm = "freeze"
	Cut     Harm = "cut"
	Restart Harm = "restart" // graceful
	Fill    Harm = "fill"    // the disk
)

const clock = "15:04:05.000"

// Span is a period of time.
type Span struct{ From, To time.Time }

func (s Span) overlaps(other Span) bool { return s.From.Before(other.To) && other.From.Before(s.To) }

func (s Span) String() string {
	return s.From.Format(clock) + "+" + s.To.Sub(s.From).Round(time.Millisecond).String()
}

// Fault lasts from the harm until the part is back in service.
type Fault struct {
	Span  Span
	Harm  Harm
	Role  Role
	Index int
}

// Call is one tool call, as its client saw it.
type Call struct {
	Span Span
	// Token is unique. Unless the call asks or is isolated, it is both its argument and the end of its result.
	Token    string
	ReadOnly bool
	// Session is empty for a modern client.
	Session string
	// Isolated says that a host serves it. If it asks nothing, its result names the process.
	Isolated bool
	// Edges carried the call or a resumption of it.
	Edges []int
	// Resumable says that the client held an event id, so a broken connection does not excuse a missing answer.
	Resumable bool
	// Steps is how many progress events the tool sends, and Progress those that came.
	Steps    int
	Progress []int
	// Question is nil unless the tool asks one.
	Question *Question
	Answers  []Answer
	// Broke says that a connection ended without the answer.
	Broke bool
}

// Answer is a response.
type Answer struct {
	Text   string
	Reason protocol.Reason
	Failed bool
}

// Probe is the HTTP status that one request got for a session.
type Probe struct {
	Span   Span
	Edge   int
	Status int
	// Ended says that a DELETE had been acknowledged before. Otherwise none had been sent.
	Ended bool
}

// Unready is one failed check of /readyz at an edge that answered it.
type Unready struct {
	Span  Span
	Edge  int
	Cause string
}

// History is all that happened in a run.
type History struct {
	Faults []Fault
	// Calls has each session's in their order.
	Calls   []Call
	Probes  []Probe
	Tasks   []Task
	Unready []Unready
	// Runs is the ledger: for each token, the worker of each execution.
	Runs map[string][]int
	// Hosts has the host of each isolated process.
	Hosts map[string]int
}
