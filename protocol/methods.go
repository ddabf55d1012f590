package protocol

import "slices"

// The methods that the fabric acts on. Others pass through.
const (
	MethodInitialize   = "initialize"
	MethodDiscover     = "server/discover"
	MethodPing         = "ping"
	MethodCallTool     = "tools/call"
	MethodGetPrompt    = "prompts/get"
	MethodReadResource = "resources/read"
	MethodComplete     = "completion/complete"
	MethodSubscribe    = "resources/subscribe"
	MethodUnsubscribe  = "resources/unsubscribe"
	MethodListen       = "subscriptions/listen"
	MethodSetLevel     = "logging/setLevel"

	NotifyInitialized     = "notifications/initialized"
	NotifyCancelled       = "notifications/cancelled"
	NotifyProgress        = "notifications/progress"
	NotifyLog             = "notifications/message"
	NotifyResourceUpdated = "notifications/resources/updated"
	NotifyRootsChanged    = "notifications/roots/list_changed"
	NotifyAcknowledged    = "notifications/subscriptions/acknowledged"
)

// Kind is one of the four lists that a server offers.
type Kind int

// The kinds of list.
const (
	Tools Kind = iota
	Prompts
	Resources
	Templates
	KindCount
)

// List holds the names that MCP uses for one Kind.
type List struct {
	Method     string // the request that lists it
	Field      string // the result's member that holds the entries
	Key        string // the entry's member that identifies it
	Noun       string // what a message calls one entry
	Capability string // the server capability that declares it
	Changed    string // the notification that announces a change
	Filter     string // the member of subscriptions/listen that asks for that notification
}

// Lists is indexed by Kind.
var Lists = [KindCount]List{
	{"tools/list", "tools", "name", "tool", "tools", "notifications/tools/list_changed", "toolsListChanged"},
	{"prompts/list", "prompts", "name", "prompt", "prompts", "notifications/prompts/list_changed", "promptsListChanged"},
	{"resources/list", "resources", "uri", "resource", "resources", "notifications/resources/list_changed", "resourcesListChanged"},
	{"resources/templates/list", "resourceTemplates", "uriTemplate", "resource template", "resources", "notifications/resources/list_changed", "resourcesListChanged"},
}

// KindListedBy returns the kind that a list method asks for.
func KindListedBy(method string) (Kind, bool) {
	i := slices.IndexFunc(Lists[:], func(l List) bool { return l.Method == method })
	return Kind(i), i >= 0
}

// KindChangedBy returns the kind that a list_changed notification is about.
// Templates are announced as Resources.
func KindChangedBy(method string) (Kind, bool) {
	i := slices.IndexFunc(Lists[:], func(l List) bool { return l.Changed == method })
	return Kind(i), i >= 0
}

// logLevels are MCP's log levels, least severe first.
var logLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// logPasses reports whether a log message of the level reaches a client that asked for minimum.
func logPasses(level, minimum string) bool {
	return slices.Index(logLevels, level) >= slices.Index(logLevels, minimum)
}

// Target returns the name or URI that a request addresses, and whether its method has one.
func (m *Message) Target() (string, bool) {
	switch m.Method {
	case MethodCallTool, MethodGetPrompt:
		return m.Text("name"), true
	case MethodReadResource:
		return m.Text("uri"), true
	case MethodGetTask, MethodUpdateTask, MethodCancelTask:
		return m.Text("taskId"), true
	}
	return "", false
}

// CheckKeys fails if the params of a client's message could be read in two ways.
func (m *Message) CheckKeys() error {
	var err error
	switch m.Method {
	case MethodCallTool, MethodGetPrompt:
		err = m.unambiguous("_meta", "name", "arguments", "requestState", "inputResponses")
	case MethodReadResource, MethodSubscribe, MethodUnsubscribe:
		err = m.unambiguous("_meta", "uri", "requestState", "inputResponses")
	case MethodGetTask, MethodUpdateTask, MethodCancelTask:
		err = m.unambiguous("_meta", "taskId", "inputResponses")
	case MethodComplete:
		if err = m.unambiguous("_meta", "ref"); err == nil {
			err = m.Object("ref").Unambiguous("type", "name", "uri")
		}
	default:
		err = m.unambiguous("_meta")
	}
	if err == nil {
		err = m.Meta().Unambiguous(MetaProgressToken, MetaRevision, MetaCapabilities, MetaClientInfo, MetaLogLevel)
	}
	if err != nil {
		return Errorf(CodeInvalidRequest, "ambiguous params: %v", err)
	}
	return nil
}
