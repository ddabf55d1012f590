package terminal

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var active = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f-\x9f\x{202a}-\x{202e}\x{2066}-\x{2069}]`)

func FuzzText(f *testing.F) {
	for _, seed := range []string{"plain", "\x1b]0;title\a", "a\rb\r\n", "\x9b2J \u009b2J", "\u202egpj.exe", "\xff\t\x7f\b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, shown := range []string{strings.ReplaceAll(Text(text), "\r\n", ""), Line(text), Short(text, 5)} {
			require.True(t, utf8.ValidString(shown))
			require.NotRegexp(t, active, shown)
		}
		require.NotContains(t, Line(text), "\n")

		encoded, err := json.Marshal(text)
		require.NoError(t, err)
		require.JSONEq(t, string(encoded), Text(string(encoded)))
	})
}

func TestACellCannotBreakItsTable(t *testing.T) {
	table := NewTable("NAME", "WHY")
	table.Add("a\tb\nforged", "")
	table.Add(7, "\x1b[2J")
	assert.Equal(t, "NAME        WHY\na b forged\n7           \\u001b[2J\n", table.String())
}
