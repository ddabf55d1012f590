// Package sessions keeps legacy sessions and isolation pins in JetStream, with a
// cache on each edge, so that any edge can serve any client.
package sessions

import (
	"crypto/rand"
	"fmt"
	"regexp"

	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/protocol"
)

const formatVersion = 1

// Session is what the fabric knows of one legacy client. A Session that a Store
// has returned is immutable.
type Session struct {
	ID       string `json:"-"`
	User     string `json:"user"`
	Endpoint string `json:"endpoint"`
	protocol.Client
	// Counted says that the session counts toward its user's cap.
	Counted bool `json:"counted,omitempty"`
	// Catalog is the state of the lists when the session began.
	Catalog       string         `json:"catalog,omitempty"`
	Subscriptions []Subscription `json:"subscriptions,omitempty"`
	// Instances says, for each isolated service in use, where the session's state is.
	Instances map[string]string `json:"instances,omitempty"`
}

// Subscription is a resource that a client follows.
type Subscription struct {
	Service string `json:"service"`
	URI     string `json:"uri"`
	// Aliased says that the client named the resource by its alias.
	Aliased bool `json:"aliased,omitempty"`
}

// record is a Session as it is stored.
type record struct {
	Format int `json:"v"`
	Session
}

func encode(s *Session) []byte { return protocol.Marshal(record{formatVersion, *s}) }

func decode(id string, value []byte) (*Session, error) {
	stored := record{Session: Session{ID: id}}
	if err := json.Unmarshal(value, &stored); err != nil {
		return nil, fmt.Errorf("the stored session is damaged: %w", err)
	}
	if stored.Format != formatVersion {
		return nil, fmt.Errorf("the stored session has format %d, from a newer Weft", stored.Format)
	}
	return &stored.Session, nil
}

func newID() string { return rand.Text() }

// validID keeps what a client made up out of keys and subjects.
var validID = regexp.MustCompile(`^[A-Z2-7]{26,52}$`)
