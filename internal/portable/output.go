package portable

import (
	"bytes"
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/weft-mcp/weft/protocol"
)

// outputSchema returns a schema that TypeScript clients can compile, which they do for every tool of a list, or else nil.
// It repairs nothing, since a wrong guess would make a client refuse good results.
func (r *Result) outputSchema(root protocol.Object) protocol.Object {
	var found Result
	isDraft7, needsID := declaresDraft7(root), false
	named, refs := map[string]protocol.Object{}, newReferences(root)
	found.withoutDangling(walk(root, place{}, func(schema protocol.Object, at place) protocol.Object {
		found.checkForAjv(schema, at)
		found.checkNames(schema, at, named)
		reference := schema.Text("$ref")
		if reference != "" && bytes.Equal(refs.find(reference), schema) {
			found.fault(`"$ref" of %s names itself`, at)
		}
		needsID = needsID || reference != "" && reference[0] != '#'
		return found.validKeywords(schema, at, isDraft7)
	}))
	if found.Faults != nil {
		r.fault("its output schema is left out, since %s", found.Faults[0])
		return nil
	}
	// Those clients keep one compiled schema for each "$id", and would hold another service's results to this one.
	if root.Get("$id") != nil && !needsID {
		root = root.Without("$id")
	}
	return r.withObjectProperties(root)
}

// checkNames finds two different schemas under one name. Named holds those before this one.
func (r *Result) checkNames(schema protocol.Object, at place, named map[string]protocol.Object) {
	for _, keyword := range []string{"$id", "$anchor"} {
		name := schema.Text(keyword)
		if name == "" {
			continue
		}
		if other := named[keyword+name]; other != nil && !bytes.Equal(other, schema) {
			r.fault("%q of %s is that of another part too", keyword, at)
		}
		named[keyword+name] = schema
	}
}

var isOrderedFormat = oneOf("date", "time", "date-time")

// checkForAjv finds what JSON Schema allows, and the validator of the TypeScript clients does not.
func (r *Result) checkForAjv(schema protocol.Object, at place) {
	for keyword, value := range schema.All() {
		isRefused := false
		switch keyword {
		case "id", "$async":
			isRefused = true
		case "nullable":
			types := string(schema.Get("type"))
			isRefused = types == "" || !isBoolean(value) || string(value) == "false" && strings.Contains(types, "null")
		case "formatMinimum", "formatMaximum", "formatExclusiveMinimum", "formatExclusiveMaximum":
			isRefused = !protocol.IsString(value) || !isOrderedFormat(schema.Get("format"))
		case "pattern":
			isRefused = !compilesInJavaScript(protocol.Text(value))
		case "patternProperties":
			for pattern := range protocol.Object(value).All() {
				isRefused = isRefused || !compilesInJavaScript(pattern)
			}
		}
		if isRefused {
			r.fault("%q of %s is %.40s", keyword, at, value)
		}
	}
}

// The usual parts of a regular expression in JavaScript's Unicode mode, which refuses much that other languages take: (?i), \Z, \_, a lone brace.
const (
	jsClassEscape = `\\(?:[dDsSwW]|[pP]\{[LMNPSZC][a-z]?\})`
	jsCharEscape  = `\\(?:[0fnrtv^$\\.*+?()[\]{}|/]|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|u\{[[:xdigit:]]{1,5}\})`
	jsClassChar   = `(?:[^\\\]-]|\\[-b]|` + jsCharEscape + `)`
	// A dash is in a range, first, last, or just after a range.
	jsClass = `\[\^?-?(?:` + jsClassChar + `-` + jsClassChar + `-?|` + jsClassChar + `|` + jsClassEscape + `)*-?\]`
	jsAtom  = `(?:[^\\[\]{}(*+?|^$]|\\[1-9]|` + jsClassEscape + `|` + jsCharEscape + `|` + jsClass + `)`
	jsTimes = `(?:[*+?]|\{\d+(?:,\d*)?\})\??`
	jsMark  = `[|^$]|\\[bB]|\((?:\?(?:[:=!]|<[=!]|<[A-Za-z_]\w*>))?`
)

var jsPattern = regexp.MustCompile(`^(?:` + jsAtom + `(?:` + jsTimes + `)?|` + jsMark + `)*$`)

// compilesInJavaScript says no to a few rare patterns that do compile, which costs only the client's own check of results.
func compilesInJavaScript(pattern string) bool {
	_, err := syntax.Parse(pattern, syntax.Perl)
	problem, ok := errors.AsType[*syntax.Error](err)
	isBroken := ok && slices.Contains([]syntax.ErrorCode{syntax.ErrMissingParen, syntax.ErrUnexpectedParen, syntax.ErrInvalidCharRange}, problem.Code)
	return !isBroken && jsPattern.MatchString(pattern)
}
