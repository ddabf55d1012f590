package portable

import (
	"slices"
	"strings"

	"github.com/weft-mcp/weft/protocol"
)

// The keywords that hold other schemas: one, an array of them, or some by name. "items" takes either of the first two forms.
var (
	holdOne = strings.Fields("items additionalItems additionalProperties contains contentSchema else if not " +
		"propertyNames then unevaluatedItems unevaluatedProperties")
	holdSeveral = strings.Fields("items allOf anyOf oneOf prefixItems")
	holdNamed   = strings.Fields("properties patternProperties dependentSchemas dependencies $defs definitions")
)

// maxDepth bounds the work of a walk, which reads a schema once for each level around it.
const maxDepth = 64

// place says where in the whole a schema is.
type place struct {
	// name is that of the nearest property or definition, for messages. The root has none.
	name  string
	depth int
	// isIndirect says that some step from the root is not through "properties".
	isIndirect bool
}

func (p place) String() string {
	if p.name == "" {
		return "the schema"
	}
	return string(protocol.Quote(p.name[:min(len(p.name), 60)]))
}

func (p place) under(keyword, name string) place {
	if name != "" {
		p.name = name
	}
	return place{p.name, p.depth + 1, p.isIndirect || keyword != "properties"}
}

// walk replaces a schema, and then each one inside it, with what visit makes of it. It passes over values that are no objects.
func walk(schema protocol.Object, at place, visit func(protocol.Object, place) protocol.Object) protocol.Object {
	if !protocol.IsObject(schema) {
		return schema
	}
	return editMembers(visit(schema, at), func(keyword string, value []byte) []byte {
		switch {
		case protocol.IsObject(value) && slices.Contains(holdOne, keyword):
			return walk(value, at.under(keyword, ""), visit)
		case protocol.IsArray(value) && slices.Contains(holdSeveral, keyword):
			return editElements(value, func(inner []byte) []byte { return walk(inner, at.under(keyword, ""), visit) })
		case protocol.IsObject(value) && slices.Contains(holdNamed, keyword):
			return editMembers(value, func(name string, inner []byte) []byte { return walk(inner, at.under(keyword, name), visit) })
		}
		return value
	})
}
