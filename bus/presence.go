package bus

import (
	"time"

	"github.com/weft-mcp/weft/protocol"
)

// The timing of presence. A call goes stale before its instance counts as dead,
// so a call that an edge has given up cannot start afterwards.
const (
	BeatInterval = time.Second
	StaleAfter   = 3 * time.Second
	DeadAfter    = 4 * time.Second
)

// Beat says that an instance is alive, and what it offers.
type Beat struct {
	// Digest identifies the manifest. It is empty until there is one.
	Digest string `json:"digest,omitempty"`
	// Clock is the instance's own time in milliseconds. Calls echo it.
	Clock int64 `json:"clock,omitempty"`
	// Since is when the manifest was made, in Unix milliseconds. The newest definition wins.
	Since int64 `json:"since,omitempty"`
	// Changes counts the server's list_changed for tools, prompts and resources.
	Changes [3]uint64 `json:"changes,omitzero"`
	// Capacity is how many calls the instance runs at once.
	Capacity int `json:"capacity,omitempty"`
	// Control declares that the instance obeys its control subject.
	Control bool `json:"control,omitempty"`
	// Reconnects counts how often an instance without controls has lost its connection, and perhaps replies with it.
	Reconnects uint64 `json:"reconnects,omitempty"`
	// Problem says, for people, why the instance cannot serve.
	Problem string `json:"problem,omitempty"`
	// Warning says, for operators, what falls short although the instance serves.
	Warning string `json:"warning,omitempty"`
	// Degraded says, for operators, what fails although the instance takes calls.
	Degraded string `json:"degraded,omitempty"`
	// Pool is set by an instance that hosts an existing server.
	Pool PoolUsage `json:"pool,omitzero"`
	// Unapplied says, for operators, why an edit of the instance's settings has not taken effect.
	Unapplied string `json:"unapplied,omitempty"`
	Phase     Phase  `json:"phase,omitempty"`
	// Settled, on a last beat, promises that every call that started was answered and acknowledged.
	Settled bool `json:"settled,omitempty"`
	// Process says, for people, where the instance runs.
	Process string `json:"process,omitempty"`
	// YieldsName says that no operator chose the service's name (devices did), so the instance leaves it to any other kind of service.
	YieldsName bool `json:"fleet,omitempty"`
	// Source, if known, identifies what the instance stands for, such as an MQTT broker. Instances of different sources are not interchangeable.
	Source string `json:"broker,omitempty"`
}

// PoolUsage counts the processes, or remote sessions, of a hosted server.
type PoolUsage struct {
	Open int `json:"open"`
	Max  int `json:"max"`
	// Evicted counts those that the instance has stopped to make room for others.
	Evicted int `json:"evicted"`
}

// Phase is where an instance is in its life.
type Phase string

// The phases of an instance.
const (
	Serving  Phase = ""
	Draining Phase = "draining" // finishes its calls and takes no new ones
	Left     Phase = "left"     // its last beat; the service stays listed
	Removed  Phase = "removed"  // its last beat; the service is unlisted unless others serve it
)

// Isolation says which callers share a server's state.
type Isolation string

// The kinds of isolation.
const (
	Shared     Isolation = ""
	PerUser    Isolation = "user"
	PerSession Isolation = "session"
)

// Manifest is what a server says about itself, for each era that it was asked in.
type Manifest struct {
	// Digest is the Beat.Digest that goes with this manifest. The host fills it in.
	Digest string `json:"digest,omitempty"`
	Legacy Offer  `json:"legacy,omitempty"`
	Modern Offer  `json:"modern,omitempty"`
	// PerCaller makes edges ask for a manifest on behalf of each caller.
	PerCaller bool `json:"per_caller,omitempty"`
	// Isolation other than Shared makes edges keep each caller on one instance.
	Isolation Isolation `json:"isolation,omitempty"`
	// Tasks says which tools become tasks at once, or never.
	Tasks protocol.TaskModes `json:"tasks,omitempty"`
	// Fleet says that the service stands for devices. The catalog derives from it how to treat the service.
	Fleet bool `json:"fleet,omitempty"`
}

// Offer maps initialize or server/discover, and each list method, to the
// server's own result, with all pages joined.
type Offer map[string]protocol.Object

// Offer returns the manifest's field for an era.
func (m *Manifest) Offer(era protocol.Era) *Offer {
	if era == protocol.Modern {
		return &m.Modern
	}
	return &m.Legacy
}

// Audience names the clients that an event is for: one session, or all of one user.
type Audience struct {
	User    string `json:"user"`
	Session string `json:"session,omitempty"`
}

// Includes reports whether the audience covers another, narrower or equal one.
func (a Audience) Includes(other Audience) bool {
	return a.User == other.User && (a.Session == "" || a.Session == other.Session)
}

// Owner returns who shares state with the caller. A modern client has no
// session, so PerSession means PerUser for it.
func (i Isolation) Owner(caller *Caller) Audience {
	switch i {
	case PerSession:
		return caller.Audience
	case PerUser:
		return Audience{User: caller.User}
	default:
		return Audience{}
	}
}
