// Package portable rewrites a server's definitions for a list that merges services.
//
// The official clients refuse a whole list over one odd member, and the models' APIs a whole request over one odd schema.
// Alone, such a server breaks only itself. Merged, it would break all others. So what they refuse is respelled or left
// out, and the entry stays usable: the server still checks its own arguments. All else keeps its bytes.
package portable

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/weft-mcp/weft/protocol"
)

// maxFaults is enough to find the cause, since a generator repeats its mistake in every property.
const maxFaults = 3

// Result is a definition that clients and models accept.
type Result struct {
	Definition protocol.Object
	// Faults says what is wrong with the server's own. It may be the first few.
	Faults []string
	// HeaderFault is set if an x-mcp-header breaks the rules of the modern era. Definition then has none.
	HeaderFault string
}

func (r *Result) fault(format string, args ...any) {
	if len(r.Faults) < maxFaults {
		r.Faults = append(r.Faults, fmt.Sprintf(format, args...))
	}
}

// Definition takes a tool, prompt, resource or template that is valid JSON.
func Definition(definition protocol.Object) Result {
	var r Result
	r.Definition = editMembers(r.withWholeCharacters(definition), func(key string, value []byte) []byte {
		switch {
		case isNull(value):
			return nil
		case key == "inputSchema":
			return r.inputSchema(value)
		case key == "outputSchema":
			return r.outputSchema(value)
		case key == "execution" && protocol.Object(value).Text("taskSupport") != "forbidden":
			// A merged endpoint has no tasks of revision 2025-11-25, and clients do not call a tool that says it needs them.
			return editMembers(value, func(key string, value []byte) []byte { return keepIf(key != "taskSupport", value) })
		case key == "annotations":
			return r.members(key, value, annotationRules)
		case key == "icons":
			return editElements(value, func(icon []byte) []byte { return r.element(key, icon, "src", iconRules) })
		case key == "arguments":
			return editElements(value, func(argument []byte) []byte { return r.element(key, argument, "name", argumentRules) })
		case key == "size" && !isInteger(value):
			r.fault(`"size" is %.40s`, value)
			return nil
		}
		return value
	})
	return r
}

// escapes matches a pair of surrogates, a lone one, or any other escape, so that an escaped backslash starts none.
var escapes = regexp.MustCompile(`\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u[dD][89a-fA-F]\w\w|\\.`)

// withWholeCharacters replaces half a character, as a server leaves that cuts a text inside an emoji. Strict parsers refuse it as invalid JSON.
func (r *Result) withWholeCharacters(definition protocol.Object) protocol.Object {
	if !bytes.Contains(definition, []byte(`\ud`)) && !bytes.Contains(definition, []byte(`\uD`)) {
		return definition
	}
	const replacement = `\ufffd`
	return escapes.ReplaceAllFunc(definition, func(escape []byte) []byte {
		if len(escape) != len(replacement) {
			return escape
		}
		r.fault("it has half a character, %s", escape)
		return []byte(replacement)
	})
}

// rules holds a check for each member that has a fixed type.
type rules map[string]func(value []byte) bool

var (
	annotationRules = rules{"audience": arrayOf(oneOf("user", "assistant")), "priority": isFraction, "lastModified": isTime}
	iconRules       = rules{"mimeType": protocol.IsString, "sizes": arrayOf(protocol.IsString), "theme": oneOf("light", "dark")}
	argumentRules   = rules{"title": protocol.IsString, "description": protocol.IsString}
)

// members leaves out those of an object that are null or break their rule.
func (r *Result) members(in string, object protocol.Object, rules rules) []byte {
	return editMembers(object, func(key string, value []byte) []byte {
		if isNull(value) {
			return nil
		}
		if isValid := rules[key]; isValid != nil && !isValid(value) {
			r.fault("%q in %q is %.40s", key, in, value)
			return nil
		}
		return value
	})
}

// element is members for an element of an array, which is left out if it lacks the required text.
func (r *Result) element(in string, object protocol.Object, required string, rules rules) []byte {
	if !protocol.IsString(object.Get(required)) {
		r.fault("one of the %q has no %q", in, required)
		return nil
	}
	return r.members(in, object, rules)
}

// editMembers replaces each value of an object, or with nil leaves it out. If none changes, the object keeps its bytes.
// What is no object becomes nil.
func editMembers(object protocol.Object, edit func(key string, value []byte) []byte) protocol.Object {
	if !protocol.IsObject(object) {
		return nil
	}
	var members []member
	isChanged := false
	for key, value := range object.All() {
		edited := edit(key, value)
		isChanged = isChanged || !bytes.Equal(edited, value)
		if edited != nil {
			members = append(members, member{key, edited})
		}
	}
	if !isChanged {
		return object
	}
	return objectOf(members)
}

type member struct {
	key   string
	value []byte
}

func objectOf(members []member) protocol.Object {
	object := []byte{'{'}
	for i, m := range members {
		if i > 0 {
			object = append(object, ',')
		}
		object = append(append(append(object, protocol.Quote(m.key)...), ':'), m.value...)
	}
	return append(object, '}')
}

// editElements is editMembers for an array.
func editElements(array []byte, edit func(element []byte) []byte) []byte {
	if !protocol.IsArray(array) {
		return nil
	}
	var elements [][]byte
	isChanged := false
	for element := range protocol.Elements(array) {
		edited := edit(element)
		isChanged = isChanged || !bytes.Equal(edited, element)
		if edited != nil {
			elements = append(elements, edited)
		}
	}
	if !isChanged {
		return array
	}
	return protocol.Array(elements)
}

func keepIf(keep bool, value []byte) []byte {
	if keep {
		return value
	}
	return nil
}

func isNull(value []byte) bool { return string(value) == "null" }

func isBoolean(value []byte) bool { return string(value) == "true" || string(value) == "false" }

func isInteger(value []byte) bool {
	_, err := strconv.ParseInt(string(value), 10, 64)
	return err == nil
}

// numberThat returns a check for a number that passes a test.
func numberThat(test func(float64) bool) func([]byte) bool {
	return func(value []byte) bool {
		number, err := strconv.ParseFloat(string(value), 64)
		return err == nil && test(number)
	}
}

var isFraction = numberThat(func(n float64) bool { return 0 <= n && n <= 1 })

// timeShape is stricter than time.Parse, which also takes an hour of one digit and a decimal comma.
var timeShape = regexp.MustCompile(`T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$`)

func isTime(value []byte) bool {
	_, err := time.Parse(time.RFC3339, protocol.Text(value))
	return err == nil && timeShape.MatchString(protocol.Text(value))
}

func oneOf(texts ...string) func([]byte) bool {
	return func(value []byte) bool { return slices.Contains(texts, protocol.Text(value)) }
}

func arrayOf(isValid func([]byte) bool) func([]byte) bool {
	return func(value []byte) bool {
		for element := range protocol.Elements(value) {
			if !isValid(element) {
				return false
			}
		}
		return protocol.IsArray(value)
	}
}
