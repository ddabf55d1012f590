package protocol

// maxOutline is the most members that an outline lists. MCP's params and results have a handful.
const maxOutline = 16

// outline locates the members of a parsed message's payload. Looking one up then
// costs the same however large the others are, and a call does that some twenty times.
type outline struct {
	of      Object
	members []member
}

// outlineOf reads the object at the start of data, and returns its length.
func outlineOf(data []byte) (o outline, length int) {
	o.members = make([]member, 0, 4)
	length = Object(data).walk(Object(data).endOfValue, func(m member) bool {
		if len(o.members) <= maxOutline {
			o.members = append(o.members, m)
		}
		return true
	})
	if len(o.members) > maxOutline {
		return outline{}, length
	}
	o.of = data[:length]
	return o, length
}

// payload returns the params of a request or notification, or the result of a response.
func (m *Message) payload() Object {
	if m.IsResponse() {
		return m.Result
	}
	return m.Params
}

// members ignores the outline of a payload that has since been replaced.
func (m *Message) members(yield func(member) bool) {
	payload, outlined := m.payload(), m.outline.of
	if len(payload) == 0 || len(payload) != len(outlined) || &payload[0] != &outlined[0] {
		payload.members(yield)
		return
	}
	for _, member := range m.outline.members {
		if !yield(member) {
			return
		}
	}
}

// Get returns the raw value of a member of the params, or of a response's result, or nil.
func (m *Message) Get(key string) []byte {
	for member := range m.members {
		if string(member.key) == key {
			return member.valueIn(m.payload())
		}
	}
	return nil
}

// Object is Get for a member that is an object.
func (m *Message) Object(key string) Object { return asObject(m.Get(key)) }

// Text is Get for a member that is a string.
func (m *Message) Text(key string) string { return Text(m.Get(key)) }

// Is is Get for a member that is true.
func (m *Message) Is(key string) bool { return string(m.Get(key)) == "true" }

// Meta returns the _meta of the params or the result.
func (m *Message) Meta() Object { return m.Object("_meta") }

// unambiguous is Object.Unambiguous for the payload.
func (m *Message) unambiguous(keys ...string) error {
	var seen uint64
	for member := range m.members {
		if _, err := matchKey(member.key, keys, &seen); err != nil {
			return err
		}
	}
	return nil
}
