package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/weft-mcp/weft/protocol"
)

var sample = newSchema(protocol.Object(`{"type":"object","$defs":{"id":{"type":"integer"},"loop":{"anyOf":[{"$ref":"#/$defs/loop"}]}},"properties":{` +
	`"s":{"type":"string"},"n":{"type":"number"},"b":{"type":"boolean"},"id":{"$ref":"#/$defs/id"},"loop":{"$ref":"#/$defs/loop"},` +
	`"maybe":{"type":["string","null"]},"level":{"enum":[1,2]},"a.b":{"type":"integer"},"tags":{"type":["null","array"],"items":{"type":"string"}},` +
	`"where":{"anyOf":[{"const":"all"},{"type":"object","additionalProperties":{"type":"string"}}]}}}`))

func TestArgumentsAreTypedByTheSchema(t *testing.T) {
	for pairs, want := range map[string]string{
		`s=12 n=1e3 b=true`:          `{"s":"12","n":1e3,"b":true}`,
		`s="q" maybe=null`:           `{"s":"\"q\"","maybe":"null"}`,
		`s=a=b a.b=1`:                `{"s":"a=b","a.b":1}`,
		`id=9007199254740993`:        `{"id":9007199254740993}`,
		`level=2 loop=[1]`:           `{"level":2,"loop":[1]}`,
		`tags=1`:                     `{"tags":["1"]}`,
		`tags=["a"] tags=b,c`:        `{"tags":["a","b,c"]}`,
		`where=all`:                  `{"where":"all"}`,
		`where.floor=3 where.room=x`: `{"where":{"floor":"3","room":"x"}}`,
		`id=1.5`:                     "is no integer",
		`n=1,5`:                      "is no number",
		`b=yes`:                      "true or false",
		`tags=[a`:                    "is no array",
		`s=a s=b`:                    "twice",
		`z=1`:                        "no such argument",
	} {
		got, err := (&call{Pairs: strings.Fields(pairs)}).arguments(sample)
		if err != nil {
			assert.ErrorContains(t, err, want, pairs)
		} else {
			assert.Equal(t, want, string(got), pairs)
		}
	}
}

func TestPairsAreLaidOverArgs(t *testing.T) {
	c := call{Args: `{"where":{"floor":"3","room":"hall"},"tags":["a"]}`, Pairs: []string{"where.room=attic", "tags=b"}}
	got, err := c.arguments(sample)
	require.NoError(t, err)
	assert.JSONEq(t, `{"where":{"floor":"3","room":"attic"},"tags":["b"]}`, string(got))
}

func TestStringsArriveAsTyped(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[\[\]{}"0-9 ,:]{0,6}|true|null`)).Draw(t, "text")
		got, err := sample.set(nil, "s", text)
		require.NoError(t, err)
		require.Equal(t, text, got.Text("s"))
	})
}

func FuzzArguments(f *testing.F) {
	f.Add(string(sample.Object), "where.a", "[1]")
	f.Add(`{"additionalProperties":{"type":"array","items":{"$ref":"#/additionalProperties"}}}`, "a", "x")
	f.Fuzz(func(t *testing.T, rawSchema, key, text string) {
		valid, err := protocol.Validate([]byte(rawSchema))
		if err != nil {
			return
		}
		if got, err := newSchema(valid).set(nil, key, text); err == nil {
			_, err = protocol.Validate(got)
			require.NoError(t, err)
		}
	})
}
