package portable

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-mcp/weft/protocol"
)

// declaresDraft7 is true of what the TypeScript SDK, and so most servers, write. Draft-06 differs in nothing that matters here.
func declaresDraft7(schema protocol.Object) bool {
	dialect := schema.Text("$schema")
	return strings.Contains(dialect, "/draft-07/") || strings.Contains(dialect, "/draft-06/")
}

// inputSchema returns a schema that the models' APIs accept.
func (r *Result) inputSchema(schema protocol.Object) protocol.Object {
	if !protocol.IsObject(schema) {
		return schema
	}
	isDraft7 := declaresDraft7(schema)
	r.checkHeaders(schema)
	schema = walk(schema, place{}, func(schema protocol.Object, at place) protocol.Object {
		return r.withItems(r.withoutHugeBounds(r.validKeywords(schema, at, isDraft7), at), at, isDraft7)
	})
	if types := schema.Get("type"); types == nil || protocol.IsArray(types) && bytes.Contains(types, []byte(`"object"`)) {
		r.fault(`"type" of the schema is not "object"`)
		schema = schema.WithText("type", "object")
	}
	schema = r.withObjectProperties(r.withPlainNames(r.withPlainRoot(schema)))
	return r.withoutDangling(r.withoutUnfitHeaders(schema))
}

var (
	boundKeywords = strings.Fields("minimum maximum exclusiveMinimum exclusiveMaximum maxLength maxItems maxProperties")
	// JavaScript rounds the largest int64 up to this, so that it no longer is one.
	isHuge = numberThat(func(n float64) bool { return math.Abs(n) >= 1<<63 })
)

// withoutHugeBounds is for Anthropic's API, which refuses an integer beyond 64 bits. Generators write the limits of their type.
func (r *Result) withoutHugeBounds(schema protocol.Object, at place) protocol.Object {
	return editMembers(schema, func(keyword string, value []byte) []byte {
		if slices.Contains(boundKeywords, keyword) && isHuge(value) && !bytes.ContainsAny(value, ".eE") {
			r.fault("%q of %s is %.40s, which is too large", keyword, at, value)
			return nil
		}
		return value
	})
}

// withItems is for OpenAI's and Google's APIs, which refuse an array that does not say what it holds.
// A schema that declares draft-07 has to mean to its clients what the server wrote, so its arrays are only reported.
func (r *Result) withItems(schema protocol.Object, at place, isDraft7 bool) protocol.Object {
	items := schema.Get("items")
	switch {
	case protocol.IsArray(items):
		r.fault(`%s is a tuple of draft-07, which is left as it is, although some models' APIs refuse it`, at)
	case items != nil || !bytes.Contains(schema.Get("type"), []byte(`"array"`)):
	case isDraft7:
		r.fault(`%s is an array of draft-07 with no "items", which is left as it is, although some models' APIs refuse it`, at)
	default:
		r.fault(`%s is an array with no "items"`, at)
		return schema.With("items", []byte("{}"))
	}
	return schema
}

// refusedAtRoot are valid, but Anthropic's or OpenAI's API refuses them at the top level.
var refusedAtRoot = []string{"allOf", "anyOf", "oneOf", "not", "enum"}

// withPlainRoot moves those keywords into the description, where a model still reads them, and lists the arguments that they bring.
func (r *Result) withPlainRoot(schema protocol.Object) protocol.Object {
	var moved []member
	for keyword, value := range schema.All() {
		if slices.Contains(refusedAtRoot, keyword) {
			r.fault("the schema has %q at its top level", keyword)
			moved = append(moved, member{keyword, value})
		}
	}
	if moved == nil {
		return schema
	}
	description := fmt.Sprintf("%s\n\nThe arguments must also match: %s", schema.Text("description"), objectOf(moved))
	return schema.With("properties", allProperties(schema)).Without(refusedAtRoot...).WithText("description", strings.TrimSpace(description))
}

// allProperties returns a schema's own properties and those of its branches. One that branches define differently may be any of those.
func allProperties(root protocol.Object) protocol.Object {
	var names []string
	choices, isOwn, seen := map[string][][]byte{}, map[string]bool{}, map[string]bool{}
	refs := newReferences(root)
	var collect func(schema protocol.Object, isRoot bool)
	collect = func(schema protocol.Object, isRoot bool) {
		for name, property := range schema.Object("properties").All() {
			choice := name + "\x00" + string(property)
			if isOwn[name] || seen[choice] {
				continue
			}
			if choices[name] == nil {
				names = append(names, name)
			}
			choices[name], isOwn[name], seen[choice] = append(choices[name], property), isRoot, true
		}
		for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
			for branch := range protocol.Elements(schema.Get(keyword)) {
				collect(branch, false)
			}
		}
		if reference := schema.Text("$ref"); reference != "" && !seen[reference] {
			seen[reference] = true
			collect(refs.find(reference), false)
		}
	}
	collect(root, true)
	properties := make([]member, len(names))
	for i, name := range names {
		properties[i] = member{name, choices[name][0]}
		if len(choices[name]) > 1 {
			properties[i].value = protocol.Object(nil).With("anyOf", protocol.Array(choices[name]))
		}
	}
	return objectOf(properties)
}

// plainName is what Anthropic's API demands of the name of an argument.
var plainName = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)

// withPlainNames respells an argument such as $filter as a pattern that matches only that name.
func (r *Result) withPlainNames(schema protocol.Object) protocol.Object {
	var patterns []member
	plain := editMembers(schema.Object("properties"), func(name string, property []byte) []byte {
		if plainName.MatchString(name) {
			return property
		}
		r.fault("the name of the argument %.60q is not up to 64 letters, digits, and _.-", name)
		patterns = append(patterns, member{"^" + regexp.QuoteMeta(name) + "$", property})
		return nil
	})
	if patterns == nil {
		return schema
	}
	for pattern, property := range schema.Object("patternProperties").All() {
		patterns = append(patterns, member{pattern, property})
	}
	if required := schema.Get("required"); required != nil { // Google's API refuses a name there that "properties" lacks.
		schema = schema.With("required", editElements(required, func(name []byte) []byte {
			return keepIf(plainName.MatchString(protocol.Text(name)), name)
		}))
	}
	return schema.With("properties", plain).With("patternProperties", objectOf(patterns))
}

// withObjectProperties is for TypeScript clients, which refuse true and false as a property. Go-sdk writes true for a field of any type.
func (r *Result) withObjectProperties(schema protocol.Object) protocol.Object {
	own := schema.Object("properties")
	properties := editMembers(own, func(name string, property []byte) []byte {
		if !isBoolean(property) {
			return property
		}
		r.fault("the property %.60q is %s, and no object", name, property)
		if string(property) == "true" {
			return []byte("{}")
		}
		return []byte(`{"not":{}}`)
	})
	if bytes.Equal(properties, own) {
		return schema
	}
	return schema.With("properties", properties)
}
