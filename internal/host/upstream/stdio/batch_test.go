package stdio

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestBatchFilesAreKnownByTheirEnding(t *testing.T) {
	for path, want := range map[string]bool{`C:\nodejs\npx.cmd`: true, `run.BAT`: true, `npx.cmd .`: true, `node.exe`: false, `a.cmd\node.exe`: false} {
		assert.Equal(t, want, batchFile.MatchString(path), path)
	}
}

func TestArgumentsOfABatchFileStayText(t *testing.T) {
	for arg, want := range map[string]string{
		`-y`:                  `-y`,
		`@scope/server@1.2`:   `@scope/server@1.2`,
		`C:\data`:             `C:\data`,
		``:                    `""`,
		`two words`:           `"two words"`,
		`C:\My Data\`:         `"C:\My Data\\"`,
		`https://a/b?c=1&d=2`: `"https://a/b?c=1&d=2"`,
		`a|b>c<d^e!f!(g)`:     `"a|b>c<d^e!f!(g)"`,
		`{"a": "b&c"}`:        `"{""a"": ""b&c""}"`,
		`a\"&b`:               `"a\\""&b"`,
		`ends"`:               `"ends"""`,
		`%PATH%`:              `"%%cd:~,%PATH%%cd:~,%"`,
		`é;,`:                 `"é;,"`,
	} {
		line, err := batchCommandLine(`C:\Program Files (x86)\npx.cmd`, []string{arg, "last"})
		require.NoError(t, err)
		assert.Equal(t, `cmd.exe /e:ON /v:OFF /d /s /c ""C:\Program Files (x86)\npx.cmd" `+want+` last"`, line)
	}
	for _, arg := range []string{"a\nb", "a\r", "\x00"} {
		_, err := batchCommandLine("npx.cmd", []string{arg})
		assert.ErrorContains(t, err, "line break")
	}
}

// For cmd.exe, each quote switches between text and commands.
func TestNoArgumentLeavesAnOperatorOutsideQuotes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		line, err := batchCommandLine("npx.cmd", rapid.SliceOf(rapid.StringMatching(`[a "\\&|<>^()%!]{0,6}`)).Draw(t, "args"))
		require.NoError(t, err)
		_, inner, _ := strings.Cut(strings.TrimSuffix(line, `"`), `"`)
		parts := strings.Split(inner, `"`)
		require.Equal(t, 1, len(parts)%2)
		for i := 0; i < len(parts); i += 2 {
			require.False(t, strings.ContainsAny(parts[i], "&|<>^()%!"), line)
		}
	})
}
