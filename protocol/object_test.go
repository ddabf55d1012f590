package protocol_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/weft-mcp/weft/protocol"
)

var anyText = rapid.OneOf(rapid.String(), rapid.StringMatching(`["\\{}\[\],: ab]{0,6}`))

// anyJSON draws a value, and leaves its spelling to the encoder.
func anyJSON(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		anyText.AsAny(), rapid.Bool().AsAny(), rapid.Just[any](nil),
		rapid.SampledFrom([]json.Number{"0", "-1", "1.50", "1E+3", "12345678901234567890123"}).AsAny(),
	}
	if depth > 0 {
		kinds = append(kinds, rapid.SliceOfN(anyJSON(depth-1), 0, 3).AsAny(), rapid.MapOfN(anyText, anyJSON(depth-1), 0, 3).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func membersOf(t require.TestingT, object []byte) map[string]json.RawMessage {
	members := map[string]json.RawMessage{}
	require.NoError(t, json.Unmarshal(object, &members), "%s", object)
	return members
}

func TestObjectAgreesWithTheStandardLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		indent := rapid.SampledFrom([]string{"", " ", "\t"}).Draw(t, "indent")
		encoded, err := json.MarshalIndent(rapid.MapOfN(anyText, anyJSON(3), 0, 20).Draw(t, "object"), "", indent)
		require.NoError(t, err)
		object, want := protocol.Object(encoded), membersOf(t, encoded)

		got := map[string]json.RawMessage{}
		for key, value := range object.All() {
			got[key] = value
			var elements []json.RawMessage
			if protocol.IsArray(value) {
				require.NoError(t, json.Unmarshal(value, &elements))
			}
			require.True(t, slices.EqualFunc(elements, slices.Collect(protocol.Elements(value)), func(a json.RawMessage, b []byte) bool { return bytes.Equal(a, b) }))
		}
		require.Equal(t, want, got)

		key := rapid.SampledFrom(append(slices.Sorted(maps.Keys(want)), `new"key`)).Draw(t, "key")
		require.Equal(t, []byte(want[key]), object.Get(key))
		message, err := protocol.ParseValid(protocol.NewRequest(nil, "m", object).Append(nil))
		require.NoError(t, err)
		require.Equal(t, object, message.Params)
		require.Equal(t, []byte(want[key]), message.Get(key))
		want[key] = []byte("1.0e0")
		require.Equal(t, []byte(want[key]), message.WithParams(object.With(key, want[key])).Get(key))
		require.Equal(t, want, membersOf(t, object.With(key, want[key])))
		delete(want, key)
		require.Equal(t, want, membersOf(t, object.Without(key)))
	})
}

func TestParseKeepsWhatItDoesNotKnow(t *testing.T) {
	const sent = `{"jsonrpc":"2.0","id":9007199254740993,"x":[1.0],"method":"m","params":{"n":1E400,"s":"\u00e9"}}`
	message, err := protocol.Parse([]byte("\xef\xbb\xbf " + strings.ReplaceAll(sent, `"n":`, "\"n\":\r\n") + "\n"))
	require.NoError(t, err)
	assert.Equal(t, strings.ReplaceAll(sent, `"n":`, `"n":  `), string(message.Append(nil)))
}

func TestParseNamesTheCause(t *testing.T) {
	for sent, cause := range map[string]string{
		``:                                      "invalid JSON",
		`{"jsonrpc":"2.0",}`:                    "at byte 18",
		`{"jsonrpc":"2.0","method":"a"} {}`:     "after top-level value",
		`"text"`:                                "must be an object",
		`{"id":1,"method":"a"}`:                 `"jsonrpc" must be "2.0"`,
		`{"jsonrpc":"2.0","id":1}`:              `needs "method"`,
		`{"jsonrpc":"2.0","id":1,"method":7}`:   `"method" must be a string`,
		`{"jsonrpc":"2.0","result":{}}`:         `"id" must be`,
		`{"jsonrpc":"2.0","id":1,"error":"no"}`: `"error" must be an object`,

		`{"jsonrpc":"2.0","id":null,"method":"a"}`:                 `"id" must be`,
		`{"jsonrpc":"2.0","id":1,"method":"a","params":[]}`:        `"params" must be an object`,
		`{"jsonrpc":"2.0","id":1,"method":"a","result":{}}`:        "only one of",
		`{"jsonrpc":"2.0","id":1,"method":"a","\u006dethod":"b"}`:  `"method" is repeated`,
		`{"jsonrpc":"2.0","id":1,"method":"a","Method":"b"}`:       `must be spelled "method"`,
		`{"jsonrpc":"2.0","id":1,"method":"a","param\u017f":{}}`:   `must be spelled "params"`,
		strings.Repeat("[", 513) + strings.Repeat("]", 513):        "deeper than 512",
		`"` + strings.Repeat("x", protocol.MaxMessageSize-1) + `"`: "larger than 32 MiB",
	} {
		_, err := protocol.Parse([]byte(sent))
		assert.ErrorContains(t, err, cause, "%.80s", sent)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"jsonrpc":"2.0","id":"a\"","method":"tools/call","params":{"name":"x","arguments":{"a":[1,{"b":"\\"}]},"_meta":{}}}`))
	f.Add([]byte(`{"jsonrpc":"2.0","id":1,"result":null,"error":{"code":1},"extra":-0.1e-2}`))
	f.Add([]byte(`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"a","NAME":"b"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		message, err := protocol.Parse(bytes.Clone(data))
		if err != nil {
			require.True(t, json.Valid(message.Fail(err).Append(nil)))
			return
		}
		encoded := message.Append(nil)
		require.Len(t, encoded, message.Size())
		require.False(t, bytes.ContainsAny(encoded, "\r\n"))
		// The standard library matches keys in any case, and takes the last of several.
		var lenient struct {
			Method string
			Params struct{ Name any }
		}
		require.True(t, json.Valid(encoded))
		if json.Unmarshal(encoded, &lenient) == nil && message.Method == protocol.MethodCallTool && message.CheckKeys() == nil {
			name, _ := lenient.Params.Name.(string)
			require.Equal(t, protocol.MethodCallTool, lenient.Method)
			require.Equal(t, name, string([]rune(message.Text("name"))))
		}
	})
}
