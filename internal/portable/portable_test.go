package portable

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	metaschema "github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/weft-mcp/weft/protocol"
)

const draft7 = `"$schema":"http://json-schema.org/draft-07/schema#"`

func withInput(schema string) protocol.Object {
	return protocol.Object(`{"inputSchema":` + schema + `}`)
}

func withProperty(property string) string {
	return `{"type":"object","properties":{"p":` + property + `}}`
}

func TestWhatIsAcceptedKeepsItsBytes(t *testing.T) {
	for _, schema := range []string{
		`{"type":"object"}`,
		`{ "type": "object", "properties": {"type": {"type": ["string", "null"], "default": {"type": "int"}, "maxLength": 1.0e2}}, "x": {"type": "int"} }`,
		`{"type":"object","properties":{"a":{"anyOf":[{"not":{}},{"type":"string","pattern":"^[\\w-.]+$"}]},"b":{"$ref":"#/properties/a/anyOf/1"},` +
			`"c":{"$ref":"#/definitions/a~1b%20c"},"d":{"$ref":"#"},"e":{"$id":"#e","nullable":true},"f":{"$ref":"#e"}},` +
			`"definitions":{"a/b c":true},"dependencies":{"a":["b"]},"additionalProperties":false,` + draft7 + `}`,
		`{"type":"object","properties":{"a":{"type":"object","properties":{"$b":{"type":"integer","x-mcp-header":"B"},"c":true}}},"if":{},"then":{}}`,
	} {
		definition := withInput(schema)
		assert.Equal(t, Result{Definition: definition}, Definition(definition))
	}
	output := protocol.Object(`{"outputSchema":{"type":"object","anyOf":[{"properties":{"$a":{"type":"array"}}}]},"execution":{"taskSupport":"forbidden"}}`)
	assert.Equal(t, Result{Definition: output}, Definition(output))
}

func TestArraysOfDraft7AreOnlyReported(t *testing.T) {
	for _, array := range []string{`{"type":"array","items":[{"type":"number"}],"additionalItems":false}`, `{"type":"array"}`} {
		definition := withInput(`{` + draft7 + `,"type":"object","properties":{"p":` + array + `}}`)
		result := Definition(definition)
		assert.Equal(t, string(definition), string(result.Definition))
		assert.Len(t, result.Faults, 1)
	}
}

func TestPropertiesAreRespelled(t *testing.T) {
	for own, want := range map[string]string{
		`{"type":"int","minimum":1}`:                                  `{"type":"integer","minimum":1}`,
		`{"type":["String","str",null]}`:                              `{"type":["string","null"]}`,
		`{"type":["string","any"]}`:                                   `{}`,
		`{"type":"list","items":"str"}`:                               `{"type":"array","items":{"type":"string"}}`,
		`{"type":"array"}`:                                            `{"type":"array","items":{}}`,
		`{"type":"array","items":[{"type":"bool"}]}`:                  `{"type":"array","prefixItems":[{"type":"boolean"}],"items":{}}`,
		`{"type":"string","required":true}`:                           `{"type":"string"}`,
		`{"minimum":0,"exclusiveMinimum":true,"maximum":"9"}`:         `{"minimum":0}`,
		`{"description":null,"enum":[],"examples":"a"}`:               `{}`,
		`{"properties":[],"required":["a","a",1],"anyOf":[]}`:         `{"required":["a"]}`,
		`{"$ref":"#/components/schemas/Pet","title":"Pet"}`:           `{"title":"Pet"}`,
		`{"oneOf":[{"additionalProperties":{"type":"dict"}}]}`:        `{"oneOf":[{"additionalProperties":{"type":"object"}}]}`,
		`{"minimum":-9007199254740991,"maximum":9223372036854775807}`: `{"minimum":-9007199254740991}`,
		`"string"`: `{"type":"string"}`,
		`[]`:       `{}`,
		`true`:     `{}`,
		`false`:    `{"not":{}}`,
	} {
		result := Definition(withInput(withProperty(own)))
		assert.JSONEq(t, string(withInput(withProperty(want))), string(result.Definition), own)
		assert.Contains(t, strings.Join(result.Faults, ""), `"p`, own)
	}
}

func TestTheTopLevelIsMadePlain(t *testing.T) {
	for own, want := range map[string]string{
		`{}`:                         `{"type":"object"}`,
		`{"type":["object","null"]}`: `{"type":"object"}`,
		`{"type":"object","properties":{"a":{}},"anyOf":[{"required":["a"],"properties":{"a":{"minimum":1}}}]}`: `{"type":"object","properties":{"a":{}},
			"description":"The arguments must also match: {\"anyOf\":[{\"required\":[\"a\"],\"properties\":{\"a\":{\"minimum\":1}}}]}"}`,
		`{"oneOf":[{"$ref":"#/$defs/A"},{"properties":{"k":{"const":2}}}],"$defs":{"A":{"properties":{"k":{"const":1},"a":{}}}}}`: `{"type":"object",
			"properties":{"k":{"anyOf":[{"const":1},{"const":2}]},"a":{}},"$defs":{"A":{"properties":{"k":{"const":1},"a":{}}}},
			"description":"The arguments must also match: {\"oneOf\":[{\"$ref\":\"#/$defs/A\"},{\"properties\":{\"k\":{\"const\":2}}}]}"}`,
		`{"type":"object","properties":{"a":{},"$top":{"type":"integer","x-mcp-header":"Top"}}}`: `{"type":"object","properties":{"a":{}},
			"patternProperties":{"^\\$top$":{"type":"integer"}}}`,
	} {
		result := Definition(withInput(own))
		assert.JSONEq(t, string(withInput(want)), string(result.Definition), own)
		assert.NotEmpty(t, result.Faults, own)
	}
}

func TestAnInvalidHeaderAnnotationIsNamedAndRemoved(t *testing.T) {
	for property, want := range map[string]string{
		`{"type":"string","x-mcp-header":""}`:                                                                "no name of a header",
		`{"type":"string","x-mcp-header":"My Region"}`:                                                       "no name of a header",
		`{"type":"string","x-mcp-header":"Région"}`:                                                          "no name of a header",
		`{"type":"string","x-mcp-header":"a\n"}`:                                                             "no name of a header",
		`{"type":"string","x-mcp-header":true}`:                                                              "no name of a header",
		`{"type":"number","x-mcp-header":"A"}`:                                                               "needs the type",
		`{"type":"object","x-mcp-header":"A"}`:                                                               "needs the type",
		`{"items":{"type":"string","x-mcp-header":"A"}}`:                                                     "alone lead to",
		`{"properties":{"a":{"type":"string","x-mcp-header":"A"},"b":{"type":"string","x-mcp-header":"a"}}}`: "used twice",
	} {
		result := Definition(withInput(withProperty(property)))
		assert.Contains(t, result.HeaderFault, want, property)
		assert.NotContains(t, string(result.Definition), headerKeyword)
	}
}

func TestAnOutputSchemaThatDoesNotCompileIsLeftOut(t *testing.T) {
	for _, property := range []string{
		`{"type":"int"}`, `{"$ref":"#/$defs/Gone"}`, `{"$ref":"other.json"}`, `{"nullable":true}`, `{"id":"a"}`, `{"pattern":"(?i)a"}`,
		`{"$defs":{"a":{"$ref":"#/properties/a/$defs/a"}}}`,
		`{"formatMaximum":"2020-01-01"}`, `{"format":"date","formatMinimum":5}`, `{"$id":"a","items":{"$id":"a"}}`, `{"$anchor":"a","items":{"$anchor":"a"}}`,
	} {
		result := Definition(protocol.Object(`{"name":"t","outputSchema":` + withProperty(property) + `}`))
		assert.JSONEq(t, `{"name":"t"}`, string(result.Definition), property)
		assert.Len(t, result.Faults, 1)
	}
	for _, pattern := range []string{`(?P<a>x)`, `\Aa\Z`, `^[\w-.]+$`, `a\-b`, `\_`, `{id}`, `a++`, `(a`, `[z-a]`, `[[:alpha:]]`, `\p{Han}`} {
		assert.False(t, compilesInJavaScript(pattern), pattern)
	}
	for _, pattern := range []string{``, `^(?!\.)([A-Za-z0-9_'+\-\.]*)@[a-z-]{2,}$`, `^(?:\d{4}-\d\d|[^\s/]+?)\/\p{L}(?<n>\u00e9)$`, `^[-\w.]+$`} {
		assert.True(t, compilesInJavaScript(pattern), pattern)
	}
}

func TestOtherMembers(t *testing.T) {
	for own, want := range map[string]string{
		`{"annotations":{"readOnlyHint":true,"title":null},"icons":null}`:                                `{"annotations":{"readOnlyHint":true}}`,
		`{"annotations":{"priority":5,"audience":["model"],"lastModified":"2025-01-12T15:00:58","x":1}}`: `{"annotations":{"x":1}}`,
		`{"annotations":{"priority":0.5,"lastModified":"2025-01-12T15:00:58.1+01:00"},"size":"7"}`:       `{"annotations":{"priority":0.5,"lastModified":"2025-01-12T15:00:58.1+01:00"}}`,
		`{"icons":[{"src":"a","sizes":"48x48","theme":"auto"},{}]}`:                                      `{"icons":[{"src":"a"}]}`,
		`{"arguments":[{"name":"a","description":null,"required":null},null]}`:                           `{"arguments":[{"name":"a"}]}`,
		`{"execution":{"taskSupport":"required"}}`:                                                       `{"execution":{}}`,
		`{"outputSchema":{"$id":"result","properties":{"a":true}}}`:                                      `{"outputSchema":{"properties":{"a":{}}}}`,
	} {
		assert.JSONEq(t, want, string(Definition(protocol.Object(own)).Definition))
	}
}

func TestHalfACharacterIsReplaced(t *testing.T) {
	result := Definition(protocol.Object(`{"description":"\ud83d\ude00 \\ud83d \uDE00 \ud83d"}`))
	assert.Equal(t, `\ud83d\ude00 \\ud83d \ufffd \ufffd`, strings.Trim(string(result.Definition.Get("description")), `"`))
	assert.Len(t, result.Faults, 2)
}

// anySchema draws objects of real keywords, with values of every type.
func anySchema(t *rapid.T, depth int) any {
	keywords := slices.Concat(holdOne, holdSeveral, holdNamed, strings.Fields("type required enum $ref $id $anchor minimum minItems multipleOf "+
		"dependentRequired title examples uniqueItems x-mcp-header $odd"))
	switch shape := rapid.IntRange(0, 4).Draw(t, "shape"); {
	case depth == 0 || shape >= 2 && depth < 4:
		object := map[string]any{}
		for range rapid.IntRange(0, 4).Draw(t, "members") {
			object[rapid.SampledFrom(keywords).Draw(t, "keyword")] = anySchema(t, depth+1)
		}
		return object
	case shape == 1 && depth < 4:
		return []any{anySchema(t, depth+1), anySchema(t, depth+1)}
	}
	return rapid.SampledFrom([]any{nil, true, false, 0, -1, 1.5, "int", "array", "object", "#", "#/$defs/if", "a#b", []any{}}).Draw(t, "value")
}

func TestEveryInputSchemaBecomesOneOf2020(t *testing.T) {
	compiler := metaschema.NewCompiler()
	compiler.UseRegexpEngine(func(pattern string) (metaschema.Regexp, error) { return regexp.Compile(pattern) })
	meta := compiler.MustCompile("https://json-schema.org/draft/2020-12/schema")
	rapid.Check(t, func(t *rapid.T) {
		result := Definition(withInput(string(protocol.Marshal(anySchema(t, 0)))))
		schema, err := metaschema.UnmarshalJSON(bytes.NewReader(result.Definition.Get("inputSchema")))
		require.NoError(t, err)
		require.NoError(t, meta.Validate(schema), "%s", result.Definition)
		require.Equal(t, Result{Definition: result.Definition}, Definition(result.Definition), "nothing is left to do")
	})
}

func FuzzDefinition(f *testing.F) {
	f.Add([]byte(withInput(`{"oneOf":[{"$ref":"#"}],"properties":{"$a":{"type":["int"],"items":[1],"x-mcp-header":1}}}`)))
	f.Add([]byte(withInput(strings.Repeat(`{"not":`, 200) + "1" + strings.Repeat("}", 200))))
	f.Add([]byte(`{"outputSchema":{"$ref":"#/a/0","a":[{}],"pattern":"["},"icons":[1],"annotations":{"priority":2}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		data, err := protocol.Validate(slices.Clone(data))
		if err != nil || !protocol.IsObject(data) {
			return
		}
		result := Definition(data)
		require.True(t, json.Valid(result.Definition), "%s", result.Definition)
	})
}

func TestARespelledArgumentLeavesTheRequiredOnes(t *testing.T) {
	result := Definition(protocol.Object(`{"name":"t","inputSchema":{"type":"object","properties":{"$top":{},"a":{}},"required":["$top","a"]}}`))
	assert.JSONEq(t, `["a"]`, string(result.Definition.Object("inputSchema").Get("required")))
}
