package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func setVariables(t *testing.T) {
	t.Setenv("NOTES_TOKEN", "a-long-enough-token")
	t.Setenv("TEAM", "blue")
}

// summaryOf gives an entry as "SERVICE in DIR: COMMAND or URL, variables or headers, and which of two tools it offers".
func summaryOf(t *testing.T, item Item, workspace string) string {
	require.NoError(t, item.Err)
	e := item.Entry
	words := slices.Concat([]string{e.Service, "in", e.Dir + ":", cmp.Or(e.Command, e.URL)}, e.Args)
	values := merged(maps.Clone(e.Env), e.Headers)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		words = append(words, name+"="+values[name])
	}
	tools := slices.DeleteFunc([]string{"search", "wipe"}, func(tool string) bool { return !e.ToolFilter()(tool) })
	return filepath.ToSlash(strings.ReplaceAll(fmt.Sprint(strings.Join(words, " "), " ", tools), workspace, "."))
}

var samples = map[string][]string{
	".codex/config.toml": {
		`web in .: npx -y some-server C:\data PORT=8080 [search]`,
		"my-notes in .: https://example.com/mcp Authorization=Bearer a-long-enough-token X-Region=eu X-Team=blue [search wipe]",
	},
	"opencode.jsonc": {
		"web in .: npx -y some-server TEAM=blue [search]",
		"tool-filter in .: https://example.com/mcp Authorization=Bearer from-a-file [search wipe]",
	},
	".zed/settings.json": {
		"web in .: npx -y some-server [search]",
		"older in .: uvx other-server A=b [search wipe]",
		"notes in .: https://example.com/mcp X-Region=eu [search wipe]",
	},
	".gemini/settings.json": {
		"web in ./server: sh -c for f in *; do echo $f $1; done blue TOKEN=a-long-enough-token [search]",
		"notes in .: https://example.com/mcp Authorization=Bearer a-long-enough-token [search wipe]",
	},
	".vscode/mcp.json": {
		"web in .: npx ./data $TEAM [search wipe]",
		"notes in .: https://example.com/mcp Authorization=Bearer a-long-enough-token [search wipe]",
	},
	"claude.json": {
		"notes in .: https://example.com/mcp [search wipe]",
		"db-shop in /work/shop: ./db [search wipe]",
		"web in /work/shop: npx [search wipe]",
		"db-blog in /work/blog: ./db [search]",
		"notes-blog in /work/blog: https://example.com/blog [search wipe]",
	},
}

func TestEachClientsFileAsItIsSaved(t *testing.T) {
	setVariables(t)
	for name, want := range samples {
		text, err := os.ReadFile(filepath.Join("testdata", name))
		require.NoError(t, err)
		for _, saved := range []string{string(text), "\ufeff" + strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", "\r\n")} {
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, os.DirFS("testdata")))
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(saved), 0o600))
			items, err := Load(filepath.Join(dir, name))
			require.NoError(t, err)
			var got []string
			for _, item := range items {
				got = append(got, summaryOf(t, item, dir))
			}
			assert.Equal(t, want, got, name)
		}
	}
}

func TestCodexsOtherKeys(t *testing.T) {
	setVariables(t)
	items, err := Load("testdata/.codex/config.toml")
	require.NoError(t, err)
	web, notes := items[0].Entry, items[1].Entry
	assert.Equal(t, []time.Duration{20500 * time.Millisecond, 90 * time.Second}, []time.Duration{web.StartTimeout, web.Timeout})
	assert.Equal(t, []string{"LENT", "ALSO_LENT"}, web.InheritEnv)
	assert.Equal(t, []string{"read"}, notes.OAuth.Scopes)
	assert.Equal(t, "[redacted]", notes.Credentials().Text("a-long-enough-token"))
}

func TestTOMLErrorsNameTheirLine(t *testing.T) {
	const start = "model = 'a'\n[mcp_servers.a]\nurl = 'http://a'\n"
	for rest, problem := range map[string]string{
		`bearer_token_env_var = "UNSET_ONE"`:                "names the variable UNSET_ONE",
		`bearer_token_env_var = "sk-hunter2-0123456789"`:    "which is not set",
		`bearer_token_env_var = "sk-hunter2"`:               "which is not set",
		`bearer_token_env_var = "A0B1C2D3E4F5A6B7C8D9E0F1"`: "names a variable which is not set",
		`env_http_headers = { A = "UNSET_ONE" }`:            "names the variable UNSET_ONE",
		`http_headers_helper = "get hunter2"`:               "supplies a credential",
		`auth = "chatgpt"`:                                  "supplies a credential",
		`disable_tools = ["a"]`:                             "did you mean",
		`default_tools_approval_mode = "writes"`:            "confirm",
		`tools.wipe.approval_mode = "prompt"`:               "confirm",
		`tools.wipe.paths = ["a"]`:                          "cannot enforce",
		`environment_id = "box"`:                            "another machine",
		`env_vars = [{ name = "A", source = "remote" }]`:    "another machine",
		`tool_timeout_sec = nan`:                            "a number above 0",
		`[[hooks.PreToolUse]]` + "\nmatcher = 'mcp__a__.*'": "hook",
	} {
		items, err := Parse("config.toml", []byte(start+rest))
		require.NoError(t, err, rest)
		require.Error(t, items[0].Err, rest)
		assert.Regexp(t, fmt.Sprintf(`^config.toml:%d: server "a": .*%s`, 4+strings.Count(rest, "\n"), problem), items[0].Err.Error())
		assert.NotContains(t, items[0].Err.Error(), "hunter2")
	}
	for rest, problem := range map[string]string{`a = hunter2`: "line 4", `cwd = "C:\Users\hunter2"`: "line 4", `cwd = "C:\data"`: "single quotes", `url = ""`: "already defined"} {
		_, err := Parse("config.toml", []byte(start+rest))
		require.ErrorContains(t, err, problem)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	_, err := Parse("config", []byte(start))
	assert.ErrorContains(t, err, `must end in ".toml"`)
}

func TestOpencodesAndZedsRules(t *testing.T) {
	const zedTools = `"context_servers": {"my db": {"tools": {"read": true, "wipe": false}}}`
	for keys, want := range map[string]string{
		`"permission": "deny"`:                                                                                  "",
		`"permission": {"*": "deny", "my_db_read*": "allow"}`:                                                   "read read_all",
		`"permission": {"my_db_read*": "allow", "*": "deny"}`:                                                   "",
		`"permission": {"*": "ask", "my_db_*": "allow", "my_db_wipe*": {"*": "deny"}}`:                          "read read_all",
		`"permission": {"my_db_wipe": "deny"}, "tools": {"my_db_*": true}`:                                      "read read_all wipe.all",
		`"tools": {"my_db*": false}, "agent": {"build": {"tools": {"my_db_read": true}}}`:                       "read",
		`"default_agent": "a", "agent": {"a": {"permission": {"my_db_w*": "deny"}}}`:                            "read read_all",
		`"permissions": [{"action": "my_db_wipe", "resource": "*", "effect": "deny"}]`:                          "read read_all wipe.all",
		`"permissions": [{"action": "shell", "resource": "git *", "effect": "ask"}]`:                            allTools,
		`"agent": {"profiles": {"write": {` + zedTools + `}}}`:                                                  "read read_all wipe.all",
		`"agent": {"default_profile": "a", "profiles": {"a": {` + zedTools + `}}}`:                              "read",
		`"agent": {"profiles": {"other": {` + zedTools + `}}}`:                                                  allTools,
		`"agent": {"tool_permissions": {"default": "deny", "tools": {"mcp:my db:read": {"default": "allow"}}}}`: "read",
		`"disable_ai": true`: leftOut,
	} {
		assert.Equal(t, want, outcomeOf(t, "", keys), keys)
	}
	for keys, want := range map[string]string{
		`"permission": {"*": "ask", "my_db_read": "allow"}`:                                                "confirm",
		`"permission": {"my_db_*": {"a": "deny", "*": "allow"}}`:                                           "cannot enforce",
		`"permission": {"my_db_*": "denny"}`:                                                               "cannot enforce",
		`"agent": {"default_profile": "minimal"}`:                                                          "none of this server's tools",
		`"agent": {"tool_permissions": {"tools": {"mcp:my db:wipe": {"default": "confirm"}}}}`:             "confirm",
		`"agent": {"tool_permissions": {"tools": {"mcp:my db:wipe": {"always_deny": [{"pattern": ""}]}}}}`: "cannot enforce",
		`"projects": {"/a": {"disallowedTools": ["mcp__my_db__wipe"]}}`:                                    "one project",
	} {
		assert.Regexp(t, `^mcp.json:4: server "my db": .*`+want, outcomeOf(t, "", keys), keys)
	}
}

func TestToolThatIsHiddenNeedsNoQuestion(t *testing.T) {
	assert.Equal(t, "read read_all wipe.all", outcomeOf(t, `"deny": "^wipe$"`, `"permissions": {"ask": ["mcp__my_db__wipe"]}`))
	assert.Contains(t, outcomeOf(t, `"allow": "^wipe$"`, `"permissions": {"ask": ["mcp__my_db__w*"]}`), "confirm")
}

func TestOtherLayouts(t *testing.T) {
	for text, want := range map[string]string{
		`{"a": {"command": "x"}, "//": "a plugin's file"}`:                                                                     "a",
		`{"amp.mcpServers": {"a": {"command": "x"}, "_comment": "text"}}`:                                                      "a",
		`{"mcp": {"servers": {"a": {"command": ["x"], "timeout": {"startup": 1}}}}}`:                                           "a",
		`{"mcp": {"a": {"type": "local", "command": ["x"]}}, "tools": {"a": false}}`:                                           "a, narrowed",
		`{"projects": {"/1/p": {"mcpServers": {"a": {"command": "x"}}}, "C:\\2\\p": {"mcpServers": {"a": {"command": "y"}}}}}`: `a-p-\w{6} a-p-\w{6}`,
	} {
		items, err := Parse("f.json", []byte(text))
		require.NoError(t, err)
		var got []string
		for _, item := range items {
			require.NoError(t, item.Err, text)
			got = append(got, item.Service+map[bool]string{true: ", narrowed"}[item.Entry.NarrowsTools()])
		}
		assert.Regexp(t, "^"+want+"$", strings.Join(got, " "))
		assert.Equal(t, got, slices.Compact(slices.Clone(got)))
	}
}

func TestNamesThatMatchNoTool(t *testing.T) {
	items, err := Parse("f.json", []byte(`{"servers": {"db": {"command": "x", "disabledTools": ["wipe", "db__read", "wpie"], "tools": ["*"], "deny": "^drop"}}}`))
	require.NoError(t, err)
	assert.Equal(t, []string{"^drop", "wpie"}, items[0].Entry.UnmatchedNames([]string{"read", "wipe"}))
}

func FuzzParseTOML(f *testing.F) {
	sample, err := os.ReadFile("testdata/.codex/config.toml")
	require.NoError(f, err)
	f.Add(sample)
	f.Fuzz(func(t *testing.T, data []byte) { checkParse(t, "f.toml", data) })
}

func TestCodexsPermissionProfilesAreForItsShell(t *testing.T) {
	items, err := Parse("config.toml", []byte("default_permissions = 'dev'\n[permissions.dev.network]\nenabled = true\n[mcp_servers.a]\ncommand = 'x'"))
	require.NoError(t, err)
	assert.NoError(t, items[0].Err)
}

func TestCopilotsKeysForASignIn(t *testing.T) {
	item := parseEntry(t, "f.json", `"oauthClientId": "mine", "oauthScopes": ["read"], "oauthPublicClient": true, "auth": {"redirectPort": 7777}`)
	require.NoError(t, item.Err)
	assert.Equal(t, OAuth{ClientID: "mine", Scopes: []string{"read"}, CallbackPort: 7777}, item.Entry.OAuth)
}
