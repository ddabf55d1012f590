package pool

import (
	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

// key names a connection. Callers with the same key share it.
type key struct {
	// owner is empty for the pool's own connections: those of a shared
	// server, and the spare from which it lists an isolated one.
	owner bus.Audience
	era   protocol.Era
	// class holds the capabilities of a legacy handshake, which cannot change afterwards.
	class string
}

func (k key) hasOwner() bool { return k.owner.User != "" }

// isForEveryone reports whether the key is the same for all callers of its era.
func (k key) isForEveryone() bool { return !k.hasOwner() && (k.class == "" || k.class == sharedClass) }

// sharedClass is that of a connection for all clients, which declares every capability.
const sharedClass = "shared"

// mode is how callers share a server. Where the options leave that open, the prober finds it out.
type mode struct {
	isolation bus.Isolation
	// listsVary says that a shared server's lists depend on the client's capabilities.
	listsVary bool
}

func (m mode) isShared() bool { return m.isolation == bus.Shared }

// sharing maps callers to keys. It is not safe for concurrent use.
type sharing struct {
	mode
	options *Options
	classes *simplelru.LRU[string, string] // by capabilities as a client spells them
}

func newSharing(options *Options) *sharing {
	return &sharing{mode: mode{isolation: options.Isolation}, options: options, classes: recent.New[string, string](maxClasses)}
}

func (s *sharing) keyFor(caller *bus.Caller, era protocol.Era) key {
	k := key{owner: s.isolation.Owner(caller), era: era}
	switch {
	case era == protocol.Modern: // Each request declares its own capabilities.
	case s.isShared() && !s.listsVary:
		k.class = sharedClass
	default:
		k.class = s.classOf(caller.Capabilities)
	}
	return k
}

// classOf spells equal capabilities alike.
func (s *sharing) classOf(capabilities protocol.Object) string {
	if class, ok := s.classes.Get(string(capabilities)); ok {
		return class
	}
	plain := capabilities.Without()
	if string(plain.Object("elicitation").Without()) == `{"form":{}}` {
		plain = plain.With("elicitation", []byte("{}"))
	}
	class := string(plain)
	var decoded any
	if json.Unmarshal(plain, &decoded) == nil {
		class = string(protocol.Marshal(decoded)) // This sorts the keys.
	}
	s.classes.Add(string(capabilities), class)
	return class
}

// introduction is how the caller's connection presents itself to the server.
// Only one that serves a single session takes that client's name.
func (s *sharing) introduction(caller *bus.Caller, era protocol.Era) protocol.Client {
	client := s.options.ownCaller(era, mostCapable).Client
	k := s.keyFor(caller, era)
	if era == protocol.Legacy && k.class != sharedClass {
		client.Capabilities = protocol.Marshal(caller.Capabilities)
	}
	if k.owner.Session != "" && caller.Era() == era && caller.Info != nil {
		client.Revision, client.Info = caller.Revision, protocol.Marshal(caller.Info)
	}
	return client
}

// isSpare reports whether a connection with that key exists only to list an isolated server.
func (s *sharing) isSpare(k key) bool { return !s.isShared() && !k.hasOwner() }

// mayTakeSpare reports whether the spare process can become that key's, which saves a start.
// It cannot if the server would have been started or greeted differently for the key's owner.
func (s *sharing) mayTakeSpare(k key) bool {
	dependsOnUser := s.options.PerCaller || s.options.OwnFiles
	return !s.options.Remote && k.owner.Session == "" && (!dependsOnUser || k.owner.User == bus.Anonymous)
}

// listensForAll reports whether the pool hears of changes to everyone's lists through the connection with that key.
func (s *sharing) listensForAll(k key) bool {
	return !k.hasOwner() && (s.isShared() || s.options.Remote)
}

// capability is how much the pool declares when it is a client itself.
type capability int

const (
	leastCapable capability = iota
	mostCapable
)

// ownCaller is the pool as a client.
func (o *Options) ownCaller(era protocol.Era, level capability) *bus.Caller {
	capabilities := protocol.Object("{}")
	if level == mostCapable {
		capabilities = protocol.WithApps(protocol.Object(`{"elicitation":{"form":{},"url":{}},"sampling":{"tools":{}}}`))
	}
	if o.Roots != nil || level == mostCapable && o.ClientRoots {
		capabilities = capabilities.With("roots", []byte("{}"))
	}
	return &bus.Caller{Client: protocol.Client{Revision: era.Newest(), Info: version.Implementation, Capabilities: capabilities}}
}
