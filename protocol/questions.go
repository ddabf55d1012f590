package protocol

// The requests that a server puts to a client: as requests in the legacy era, and
// inside an input_required result in the modern one.
const (
	MethodElicit    = "elicitation/create"
	MethodSample    = "sampling/createMessage"
	MethodListRoots = "roots/list"
)

var questionCapabilities = map[string]string{MethodElicit: "elicitation", MethodSample: "sampling", MethodListRoots: "roots"}

// CheckQuestion fails if the method needs a capability that the client has not declared.
func (c *Client) CheckQuestion(method string) error {
	if capability, ok := questionCapabilities[method]; ok && c.Capabilities.Object(capability) == nil {
		return Errorf(CodeInvalidParams, "the client does not support %s", capability)
	}
	return nil
}

// TakesQuestions reports whether the client has declared any capability to answer.
func (c *Client) TakesQuestions() bool {
	for _, capability := range questionCapabilities {
		if c.Capabilities.Object(capability) != nil {
			return true
		}
	}
	return false
}

// NeedsInput reports whether a response is a modern server's input_required.
func (m *Message) NeedsInput() bool { return m.Text("resultType") == OutcomeInputRequired }
