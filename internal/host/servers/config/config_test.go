package config

import (
	"bytes"
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/weft-mcp/weft/protocol"
)

const sample = `{
  // from VS Code
  "inputs": [],
  "servers": {
    "My Files": {
      "type": "stdio", "command": "npx", "args": ["-y", "${workspaceFolder}/a", "${UNSET_ONE:-${env:SET_ONE}}", "${1}", 8080,],
      "env": {"A": "${SET_ONE}", "B": true, "C": null}, "envFile": ".env", "timeout": 60, "alwaysAllow": ["x"], /* theirs */
    },
    "remote": {"serverUrl": "https://example.com/mcp", "headers": {"X-Key": "${SET_ONE}"}, "timeout": "90s", "allow": []},
    "off": {"command": "${UNSET_ONE}", "disabled": true},
  },
} // no line break`

func TestFileAsPeopleSaveIt(t *testing.T) {
	t.Setenv("SET_ONE", "${user.id}-value")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	require.NoError(t, err)
	for _, text := range []string{sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"), utf16} {
		dir := t.TempDir()
		path := filepath.Join(dir, ".vscode", "mcp.json")
		require.NoError(t, os.Mkdir(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(dir, ".env"), []byte("\ufeff# keys\r\nA=loses\r# more\rexport D=\"two words\"\r\n"), 0o600))
		items, err := Load(path)
		require.NoError(t, err)
		require.Len(t, items, 2)
		require.NoError(t, items[0].Err)
		const value = "${user.id}-value"
		assert.Equal(t, &Entry{
			Service: "My-Files", Type: Stdio, Command: "npx", Args: []string{"-y", dir + "/a", value, "${1}", "8080"}, Dir: dir,
			Env: map[string]string{"A": value, "B": "true", "D": "two words"}, Variables: []string{value, value},
		}, items[0].Entry)
		assert.Equal(t, &Entry{
			Service: "remote", URL: "https://example.com/mcp", Headers: map[string]string{"X-Key": value}, Dir: dir,
			Timeout: 90 * time.Second, Allow: []string{}, Variables: []string{value},
		}, items[1].Entry)
	}
}

func TestEnvFileValuesStayAsWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), ".env")
	require.NoError(t, os.WriteFile(path, []byte(`A=pa$5WORD
B="${A}\$B"
C='$A\d'
D="C:\Users\ada"
E="one\n\"two\" \\d"
`), 0o600))
	variables, err := readEnvFile(path)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"A": "pa$5WORD", "B": "${A}$B", "C": `$A\d`, "D": `C:\Users\ada`, "E": "one\n\"two\" \\d"}, variables)
}

func TestBrokenEntryNamesItselfAndItsLine(t *testing.T) {
	for entry, problem := range map[string]string{
		`"command": "${UNSET_ONE}"`:                                       "UNSET_ONE, which is not set",
		`"command": "x", "env": {"K": "${input:key}"}`:                    "${input:key}",
		`"command": "x", "args": "-y z"`:                                  "must be a list",
		`"command": "x", "url": "http://a"`:                               "cannot both",
		`"command": "x", "deny": ["("]`:                                   "regular expressions",
		`"command": "x", "Deny": ["a"]`:                                   `did you mean "deny"`,
		`"command": "x", "deny": ["a"], "deny": ["b"]`:                    "set twice",
		`"command": "x", "isolation": "users"`:                            "auto, shared, user or session",
		`"command": "x", "timeout": "soon"`:                               `such as "90s"`,
		`"command": "x", "roots": "/srv"`:                                 "a list of paths",
		`"command": "x", "envFile": "absent"`:                             "cannot be read",
		`"command": "x", "args": ["${user.id}"], "isolation": "shared"`:   "cannot be shared",
		`"url": "https://${user.id}.example.com"`:                         "only in its path or query",
		`"url": "example.com?hunter2"`:                                    "starts with http",
		`"url": "http://a", "headers": {"A": "hunter2\r\nInjected: yes"}`: "line break",
		`"url": "http://a", "headers": {"Authorization: hunter2": ""}`:    `"Authorization…"`,
		`"command": "x", "env": {"K": "${sk-hunter2-0123456789}"}`:        "which is not set",
		`"command": "x", "env": {"K": "${input:sk-hunter2-0123456789}"}`:  "does not have",
		`"command": "x", "--allow-tools --key=hunter2": true`:             "cannot enforce",
		`"command": "x", "sandbox": {"key:hunter2": true}`:                "is unknown",
		`"command": "x", "envFile": "KEY=hunter2"`:                        "cannot be read",
		`"command": "x", "protocol": "https://a:hunter2@b"`:               "auto, legacy or modern",
		`"url": "ws://a", "type": "ws"`:                                   "stdio, http or sse",
	} {
		items, err := Parse("f.json", []byte("{\"mcpServers\": {\"good\": {\"command\": \"x\"},\n\"bad\": {\n"+entry+"}}}"))
		require.NoError(t, err)
		assert.NoError(t, items[0].Err)
		require.ErrorContains(t, items[1].Err, `f.json:3: server "bad": `, entry)
		assert.ErrorContains(t, items[1].Err, problem)
		assert.NotContains(t, items[1].Err.Error(), "hunter2")
	}
}

func TestBrokenFileIsRefused(t *testing.T) {
	for text, problem := range map[string]string{
		``: "is empty", `{}`: "mcpServers", `{"servers": []}`: "must be an object", strings.Repeat("[", 1<<20): "objects and lists",
		"{\"servers\": {\n\"a\": hunter2}}": "line 2",
	} {
		_, err := Parse("f.json", []byte(text))
		require.ErrorContains(t, err, problem)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestEveryKeyBecomesItsOwnServiceName(t *testing.T) {
	assert.NotEqual(t, protocol.ManagerService, ServiceName(protocol.ManagerService))
	rapid.Check(t, func(t *rapid.T) {
		key := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a_ .-]{0,4}`), rapid.StringMatching(`a{38}[a_-]{0,5}`))
		servers := rapid.MapOf(key, rapid.Just(map[string]string{"command": "x"})).Draw(t, "servers")
		data, err := json.Marshal(map[string]any{"mcpServers": servers})
		require.NoError(t, err)
		items, err := Parse("f.json", data)
		require.NoError(t, err)
		names := map[string]bool{}
		for _, item := range items {
			require.NoError(t, item.Err)
			require.NoError(t, protocol.CheckServiceName(item.Service))
			require.Equal(t, protocol.CheckServiceName(item.Key) == nil, item.Service == item.Key)
			names[item.Service] = true
		}
		require.Len(t, names, len(servers))
	})
}

func TestUserIDCannotEscapeOrCollide(t *testing.T) {
	entry := &Entry{Dir: MarkUser("/data/${user.id}"), URL: MarkUser("http://a/u/${user.id}"), Headers: map[string]string{"U": MarkUser("${user.id}")}}
	id := rapid.OneOf(rapid.StringN(1, 100, -1), rapid.StringMatching(`[aA./\\%_ \r\n?#-]{1,4}`))
	rapid.Check(t, func(t *rapid.T) {
		ids := rapid.SliceOfNDistinct(id, 2, 2, rapid.ID).Draw(t, "ids")
		one, other := entry.For(ids[0]), entry.For(ids[1])
		require.Regexp(t, `^/data/[a-z0-9]([a-z0-9._@-]*[a-z0-9])?$`, one.Dir)
		require.Equal(t, "http://a/u/"+filepath.Base(one.Dir), one.URL)
		require.NotEqual(t, one.Dir, other.Dir)
		require.Regexp(t, `^[!-~]+$`, one.Headers["U"])
		decoded, err := url.PathUnescape(one.Headers["U"])
		require.NoError(t, err)
		require.Equal(t, ids[0], decoded)
	})
}

func TestSecretsHideConfiguredValues(t *testing.T) {
	t.Setenv("LENT_TOKEN", "secret-6")
	entry := &Entry{
		Args: []string{"--api-key", "secret-1", "postgres://me:secret-2@db/x", "/plain/path"}, InheritEnv: []string{"*"},
		Env: map[string]string{"PEM": "secret-3\nsecret-4", "DEBUG": "true"}, Headers: map[string]string{"Authorization": "Bearer secret-5"},
	}
	assert.Equal(t, strings.Repeat("[redacted] ", 6)+"true /plain/path",
		entry.Secrets().Text("secret-1 secret-2 secret-3 secret-4 secret-5 secret-6 true /plain/path"))

	entry = &Entry{Env: map[string]string{"DB_PASSWORD": `a "long" one/too`, "PG_PASSWORD": "postgres", "MODE": "production-like"}}
	assert.Equal(t, "[redacted] [redacted] postgres production-like",
		entry.Credentials().Text(`a \"long\" one/too a+%22long%22+one%2Ftoo postgres production-like`))

	entry = &Entry{
		Env: map[string]string{
			"CASSANDRA_KEYSPACE": "orders_production", "GIT_AUTHOR_NAME": "Augusta Ada King", "KEYCLOAK_REALM": "staff-and-partners",
			"KEYCLOAK_CLIENT_SECRET": "first-long-secret", "AUTHORIZATION": "second-long-secret", "SSH_PASSPHRASE": "third-long-secret",
		},
		Args: []string{"--db-pass", "fourth-long-secret"},
	}
	const settings = "orders_production, Augusta Ada King, staff-and-partners: "
	assert.Equal(t, settings+"[redacted] [redacted] [redacted] [redacted]",
		entry.Credentials().Text(settings+"first-long-secret second-long-secret third-long-secret fourth-long-secret"))

	entry = &Entry{Headers: map[string]string{"X-Tenant": MarkUser("secret-7/${user.id}")}}
	assert.Equal(t, "[redacted]ada", entry.Secrets().Text("secret-7/ada"))
}

func TestWeftsOwnSettingsAreInheritedOnlyByName(t *testing.T) {
	t.Setenv("WEFT_NATS_TOKEN", "t")
	assert.NotContains(t, (&Entry{InheritEnv: []string{"*"}}).Environment(), "WEFT_NATS_TOKEN=t")
	assert.Contains(t, (&Entry{InheritEnv: []string{"WEFT_NATS_TOKEN"}}).Environment(), "WEFT_NATS_TOKEN=t")
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(strings.ReplaceAll(sample, "envFile", "cwd")))
	f.Add([]byte(`{"mcpServers":{"a":{"url":"http://a","tools":["b*"]}},"permissions":{"deny":["mcp__*__c"]},"deniedMcpServers":[{"serverUrl":"*b"}]}`))
	for name := range samples {
		data, err := os.ReadFile(filepath.Join("testdata", name))
		require.NoError(f, err)
		f.Add(bytes.ReplaceAll(data, []byte("{file:"), []byte("{env:")))
	}
	f.Fuzz(func(t *testing.T, data []byte) { checkParse(t, "f.json", data) })
}

var readsFiles = regexp.MustCompile(`envFile|env_file|file:`)

func checkParse(t *testing.T, path string, data []byte) {
	if readsFiles.Match(data) {
		return
	}
	items, _ := Parse(path, data)
	for _, item := range items {
		require.NotEqual(t, item.Entry == nil, item.Err == nil)
		if item.Entry != nil {
			require.False(t, item.Entry.For("ada").IsPerCaller())
			require.NotPanics(t, func() { item.Entry.UnmatchedNames([]string{"a"}) })
			require.NotPanics(t, func() { item.Entry.ToolFilter()("a") })
		}
	}
}
