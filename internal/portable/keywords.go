package portable

import (
	"bytes"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-mcp/weft/protocol"
)

var (
	isNumber = numberThat(func(float64) bool { return true })
	isCount  = numberThat(func(n float64) bool { return n >= 0 && n == math.Trunc(n) })
	anchor   = regexp.MustCompile(`^[A-Za-z_][-A-Za-z0-9._]*$`)
)

// keywordRules is what the meta-schema of JSON Schema 2020-12 demands of the keywords that hold plain values.
var keywordRules = func() rules {
	all := rules{
		"multipleOf": numberThat(func(n float64) bool { return n > 0 }),
		"enum":       hasElements,
		"examples":   protocol.IsArray,
	}
	for keywords, isValid := range map[string]func([]byte) bool{
		"title description pattern format contentEncoding contentMediaType $comment $schema $ref $dynamicRef $id": protocol.IsString,
		"minimum maximum exclusiveMinimum exclusiveMaximum":                                                       isNumber,
		"minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties":               isCount,
		"uniqueItems deprecated readOnly writeOnly":                                                               isBoolean,
		"$anchor $dynamicAnchor": func(value []byte) bool { return anchor.MatchString(protocol.Text(value)) },
	} {
		for keyword := range strings.FieldsSeq(keywords) {
			all[keyword] = isValid
		}
	}
	return all
}()

func hasElements(value []byte) bool {
	for range protocol.Elements(value) {
		return true
	}
	return false
}

// typeNames leads from JSON Schema's names, and those of servers' own languages, to JSON Schema's.
var typeNames = map[string]string{
	"string": "string", "str": "string", "text": "string",
	"integer": "integer", "int": "integer", "int32": "integer", "int64": "integer", "long": "integer",
	"number": "number", "float": "number", "float32": "number", "float64": "number", "double": "number", "decimal": "number",
	"boolean": "boolean", "bool": "boolean",
	"array": "array", "list": "array", "tuple": "array",
	"object": "object", "dict": "object", "map": "object",
	"null": "null", "none": "null",
}

// validKeywords makes one schema valid, but not yet those inside it. A value that means nothing is left out.
func (r *Result) validKeywords(schema protocol.Object, at place, isDraft7 bool) protocol.Object {
	if at.depth >= maxDepth {
		r.fault("%s is nested over %d levels", at, maxDepth)
		return protocol.Object("{}")
	}
	if items := schema.Get("items"); hasElements(items) && !isDraft7 {
		r.fault(`"items" of %s is an array, which needs the "$schema" of draft-07`, at)
		schema = schema.Without("items").With("prefixItems", items)
	}
	return editMembers(schema, func(keyword string, value []byte) []byte {
		valid := validValue(keyword, value, isDraft7)
		if !bytes.Equal(valid, value) {
			r.fault("%q of %s is %.40s", keyword, at, value)
		}
		return valid
	})
}

func validValue(keyword string, value []byte, isDraft7 bool) []byte {
	if isValid := keywordRules[keyword]; isValid != nil {
		// Later drafts have "$anchor" for what draft-07 writes as a fragment.
		isAnchor := keyword == "$id" && !isDraft7 && strings.Contains(strings.TrimSuffix(protocol.Text(value), "#"), "#")
		return keepIf(isValid(value) && !isAnchor, value)
	}
	switch {
	case keyword == "type":
		return validType(value)
	case keyword == "required":
		return uniqueTexts(value)
	case keyword == "dependentRequired":
		return editMembers(value, func(_ string, names []byte) []byte { return uniqueTexts(names) })
	case slices.Contains(holdNamed, keyword):
		return editMembers(value, func(_ string, inner []byte) []byte {
			if keyword == "dependencies" && protocol.IsArray(inner) {
				return uniqueTexts(inner)
			}
			return asSchema(inner)
		})
	case slices.Contains(holdSeveral, keyword) && hasElements(value):
		return editElements(value, asSchema)
	case slices.Contains(holdOne, keyword):
		return asSchema(value)
	case slices.Contains(holdSeveral, keyword):
		return nil
	}
	return value
}

// asSchema takes a bare name for that type, and anything else that is no schema for one that allows all.
func asSchema(value []byte) []byte {
	if protocol.IsObject(value) || isBoolean(value) {
		return value
	}
	if name := validType(value); name != nil {
		return protocol.Object(nil).With("type", name)
	}
	return []byte("{}")
}

// validType returns nil if any name is unknown, since the others alone would forbid what that one allows.
func validType(value []byte) []byte {
	isKnown := true
	rename := func(value []byte) []byte {
		own := protocol.Text(value)
		name := typeNames[strings.ToLower(own)]
		if isNull(value) {
			name = "null"
		}
		isKnown = isKnown && name != ""
		if name == own {
			return value
		}
		return protocol.Quote(name)
	}
	switch {
	case hasElements(value):
		value = uniqueTexts(editElements(value, rename))
	case protocol.IsString(value):
		value = rename(value)
	default:
		return nil
	}
	return keepIf(isKnown, value)
}

func uniqueTexts(array []byte) []byte {
	seen := map[string]bool{}
	return editElements(array, func(element []byte) []byte {
		text := protocol.Text(element)
		if !protocol.IsString(element) || seen[text] {
			return nil
		}
		seen[text] = true
		return element
	})
}
