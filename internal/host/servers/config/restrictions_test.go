package config

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const (
	allTools = "read read_all wipe wipe.all"
	leftOut  = "left out"
)

// outcomeOf returns the tools that the entry "my db" offers, or its error. The entry's keys are on line 3, and the file's on line 4.
func outcomeOf(t *testing.T, entryKeys, fileKeys string) string {
	start := `"command": "run", "args": ["db"]`
	if strings.Contains(entryKeys, `"url"`) {
		start = `"type": "http"`
	}
	items, err := Parse("mcp.json", []byte("{\n\"mcpServers\": {\"my db\": {"+start+",\n"+entryKeys+"}},\n"+fileKeys+"}"))
	require.NoError(t, err)
	if len(items) == 0 {
		return leftOut
	}
	if items[0].Err != nil {
		return items[0].Err.Error()
	}
	offers := items[0].Entry.ToolFilter()
	offered := strings.Join(slices.DeleteFunc(strings.Fields(allTools), func(tool string) bool { return !offers(tool) }), " ")
	assert.True(t, offered == allTools || items[0].Entry.NarrowsTools())
	return offered
}

func TestClientsKeysInAnEntryAreHonoured(t *testing.T) {
	t.Setenv("DANGEROUS", "wipe")
	for keys, want := range map[string]string{
		`"disabledTools": ["wipe"]`:                                                       "read read_all wipe.all",
		`"disabledTools": "wipe"`:                                                         "read read_all wipe.all",
		`"disabled_tools": [" wipe ", "read.all"]`:                                        "read read_all wipe.all",
		`"excludeTools": ["${DANGEROUS}"]`:                                                "read read_all wipe.all",
		`"ExcludeTools": ["wipe*"]`:                                                       "read read_all",
		`"disabledTools": ["*"]`:                                                          "",
		`"disabledTools": [], "excludeTools": null`:                                       allTools,
		`"includeTools": ["read", "wipe(all of it)"]`:                                     "read wipe",
		`"includeTools": ["read*"], "excludeTools": ["read"]`:                             "read_all",
		`"includeTools": []`:                                                              "",
		`"tools": ["*"]`:                                                                  allTools,
		`"tools": []`:                                                                     "",
		`"tools": ["read", "wipe"], "enabled_tools": ["wipe"]`:                            "wipe",
		`"allowedTools": ["Read", "wipe"]`:                                                "wipe",
		`"includeTools": ["read", "wipe"], "allow": "^read"`:                              "read",
		`"disabledTools": ["wipe"], "deny": ["all"]`:                                      "read",
		`"disabledTools": ["wi.*"]`:                                                       "read read_all",
		`"disabledTools": [".+_all", "wipe.+"]`:                                           "read wipe",
		`"includeTools": ["wipe.*"]`:                                                      "wipe.all",
		`"excludeTools": ["my-db__wipe", "mcp__my_db__read"]`:                             "read_all wipe.all",
		`"excludeTools": ["mcp__*__wipe_all", "@my db/read*", "other__wipe"]`:             "wipe",
		`"excludeTools": ["mcp__my_db"]`:                                                  "",
		`"excludeTools": ["*db*", "m*"]`:                                                  allTools,
		`"includeTools": ["my-db__read", "mcp__my_db__wipe", "*db*", "other__*"]`:         "read wipe",
		`"options": {"env": {"DENY": "a"}, "log": {"enabled": false}, "readOnly": false}`: allTools,
		`"env": {"DISABLED_TOOLS": "a"}, "autoApprove": {"tools": ["read"]}`:              allTools,
		`"isActive": false`:                                                               leftOut,
		`"Enabled": "False"`:                                                              leftOut,
		`"enabled": true, "readOnly": false, "_tools": ["comment"]`:                       allTools,
		`"alwaysAllow": ["read"], "autoApprove": [], "trust": true`:                       allTools,
	} {
		assert.Equal(t, want, outcomeOf(t, keys, ""), keys)
	}
}

func TestClientsSettingsAreHonoured(t *testing.T) {
	for keys, want := range map[string]string{
		`"mcp": {"excluded": ["My DB"]}`:                                                  leftOut,
		`"mcp.excluded": ["other"], "mcp": {"allowed": ["my*"]}`:                          allTools,
		`"mcp": {"allowed": ["other"]}`:                                                   leftOut,
		`"mcp": {"allowed": []}`:                                                          leftOut,
		`"allowMCPServers": ["other"]`:                                                    leftOut,
		`"excludeMCPServers": ["my db"]`:                                                  leftOut,
		`"disabledMcpjsonServers": ["my db"]`:                                             leftOut,
		`"chat.mcp.access": "none"`:                                                       leftOut,
		`"admin": {"mcp": {"enabled": false}}`:                                            leftOut,
		`"deniedMcpServers": [{"serverName": "my db"}]`:                                   leftOut,
		`"deniedMcpServers": [{"serverCommand": ["run", "db"]}]`:                          leftOut,
		`"deniedMcpServers": [{"serverCommand": ["run"]}, {"serverUrl": "*"}]`:            allTools,
		`"allowedMcpServers": []`:                                                         leftOut,
		`"allowedMcpServers": [{"serverName": "my db"}, {"serverUrl": "https://a/*"}]`:    allTools,
		`"allowedMcpServers": [{"serverName": "my db"}, {"serverCommand": ["other"]}]`:    leftOut,
		`"excludeTools": ["wipe", "run_shell_command(rm -rf)"]`:                           "read read_all wipe.all",
		`"tools": {"exclude": ["my_db__wipe", "mcp_my_db_read_*"], "useRipgrep": false}`:  "read wipe.all",
		`"permissions": {"deny": ["mcp__my_db__wipe_all", "mcp__other", "read", "A(b)"]}`: "read read_all wipe",
		`"permissions": {"deny": ["mcp__my_db"]}`:                                         "",
		`"permissions": {"deny": ["mcp__my_db__*"]}`:                                      "",
		`"permissions": {"deny": ["mcp__*__wipe"]}`:                                       "read read_all wipe.all",
		`"permissions": {"deny": ["Mcp(my db:wipe)"]}`:                                    "read read_all wipe.all",
		`"permissions": {"deny": ["mcp__my", "mcp__my_db2__wipe"], "ask": ["Bash(a)"]}`:   allTools,
		`"tools": ["fs_read", "@my db/read", "@other"]`:                                   "read",
		`"permissions": {"deny": ["mcp__.*__wi.*"]}`:                                      "read read_all",
		`"excludeTools": ["wi.*", "my-db__read"]`:                                         "read_all",
		`"mcp": {"excluded": ["my.*"]}`:                                                   leftOut,
		`"tools": ["@my db"], "allowedTools": ["@my db/read"]`:                            allTools,
		`"tools": ["*"]`:                  allTools,
		`"tools": ["fs_read"]`:            "",
		`"tools": {"my_db_wipe*": false}`: "read read_all",
		`"permission": {"my_db_read": "deny", "bash": {"*": "ask"}}`:                      "read_all wipe wipe.all",
		`"hooks": {"PreToolUse": [{"matcher": "Bash|mcp__other__.*"}, {"matcher": "*"}]}`: allTools,
		`"projects": {"/a": {"disabledMcpServers": ["other"], "allowedTools": []}}`:       allTools,
		`"enabledMcpjsonServers": [], "chat.mcp.autostart": true, "files.exclude": {}`:    allTools,
	} {
		assert.Equal(t, want, outcomeOf(t, "", keys), keys)
	}
}

func TestServersAreMatchedByURL(t *testing.T) {
	for glob, want := range map[string]string{
		"https://*.example.com/*":   allTools,
		"https://mcp.example.com":   allTools,
		"*://mcp.example.com/a.b/*": allTools,
		"https://*.b/*":             leftOut,
		"https://mcp.example.com/a": leftOut,
	} {
		assert.Equal(t, want, outcomeOf(t, `"url": "https://MCP.example.com/a.b/mcp"`, `"allowedMcpServers": [{"serverUrl": "`+glob+`"}]`), glob)
	}
}

func TestRestrictionThatCannotBeHonouredRefusesTheEntry(t *testing.T) {
	for keys, want := range map[string]string{
		`"disableTools": ["wipe"]`:                     `did you mean "disabledTools"`,
		`"exlcudeTools": ["wipe"]`:                     `did you mean "excludeTools"`,
		`"enable": false`:                              `did you mean "enabled"`,
		`"enabled": 0`:                                 "must be true or false",
		`"disabledTools": true`:                        "must be a list of names",
		`"disabledTools": [["wipe"]]`:                  "must be a list of names",
		`"tools": {"exclude": ["wipe"]}`:               "must be a list of names",
		`"disabledTools": "wipe, read"`:                "no name",
		`"excludeTools": ["^wipe"]`:                    "no name",
		`"excludeTools": ["wipe(all)"]`:                "no name",
		`"toolFilter": {"allowed": ["a"]}`:             "cannot enforce",
		`"disabledPrompts": ["a"]`:                     "cannot enforce",
		`"includeTools": [".*_all"]`:                   "no name",
		`"includeTools": ["read.+"]`:                   "no name",
		`"excludeTools": ["wi.?pe"]`:                   "no name",
		`"sandboxenabled": true`:                       `did you mean "sandboxEnabled"`,
		`"sandbox_enabled": true`:                      `did you mean "sandboxEnabled"`,
		`"sandbxEnable": true`:                         `did you mean "sandboxEnabled"`,
		`"useSandbox": true`:                           "cannot enforce",
		`"options": {"disabledTools": ["wipe"]}`:       `inside "options"`,
		`"options": [{"more": {"deny": "wipe"}}]`:      `inside "options"`,
		`"options": {"sandbox": true}`:                 `inside "options"`,
		`"options": {"tools": ["read"]}`:               `inside "options"`,
		`"automation": {"disableTools": ["wipe"]}`:     `inside "automation"`,
		`"toolSettings": {"wipe": {"enabled": false}}`: `inside "toolSettings"`,
		`"auth": {"allowedTools": ["read"]}`:           `inside "auth"`,
		`"readOnly": true`:                             "cannot enforce",
		`"oauth": {"isuer": "https://a.b"}`:            `did you mean "issuer"`,
	} {
		assert.Regexp(t, `^mcp.json:3: server "my db": .*`+want, outcomeOf(t, keys, ""), keys)
	}
	for keys, want := range map[string]string{
		`"mcp": {"exclude": ["my db"]}`:                                "does not know",
		`"mcp": {"blocked": ["my db"]}`:                                "does not know",
		`"permissionz": {"deny": ["mcp__my_db"]}`:                      "does not know",
		`"permissions": [{"action": "*", "effect": "deny"}]`:           "cannot enforce",
		`"amp.mcpPermissions": [{"action": "reject"}]`:                 "does not know",
		`"useSandbox": true`:                                           "does not know",
		`"deny": ["wipe"]`:                                             "does not know",
		`"mcp": {"allowed": true}`:                                     "must be a list of names",
		`"mcp": {"excluded": "a, my db"}`:                              "no name",
		`"deniedMcpServers": ["my db"]`:                                "must be a list of objects",
		`"allowedMcpServers": [{"name": "my db"}]`:                     "must be a list of objects",
		`"chat.mcp.access": "registry"`:                                "only some servers",
		`"permissions": {"deny": ["mcp__my_db__wipe(all:true)"]}`:      "arguments",
		`"permissions": {"ask": ["mcp__my_db__wipe"]}`:                 "confirm",
		`"permission": {"my_db_*": "ask"}`:                             "confirm",
		`"hooks": {"PreToolUse": [{"matcher": "Bash|mcp__.*__wipe"}]}`: "hook",
		`"projects": {"/a": {"disabledMcpServers": ["my db"]}}`:        "one project",
	} {
		assert.Regexp(t, `^mcp.json:4: server "my db": .*`+want, outcomeOf(t, "", keys), keys)
	}
}

func TestGlobAfterAPrefixMatchesWhatTheWholeGlobWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		glob, text := rapid.StringMatching(`[aé.*?]{0,6}`).Draw(t, "glob"), rapid.StringMatching(`[aé.]{0,4}`)
		prefix, name := text.Draw(t, "prefix"), text.Draw(t, "name")
		want := regexp.MustCompile(globPattern(glob)).MatchString(prefix + name)
		assert.Equal(t, want, slices.ContainsFunc(globsAfter(glob, prefix), func(rest string) bool { return matchesGlob(rest, name) }))
	})
}
