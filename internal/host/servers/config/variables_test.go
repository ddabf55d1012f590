package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parseEntry(t *testing.T, path, keys string) Item {
	items, err := Parse(path, []byte(`{"inputs": [{"id": "pin", "password": true}], "servers": {"a": {"command": "x", `+keys+`}}}`))
	require.NoError(t, err)
	return items[0]
}

func TestReferences(t *testing.T) {
	t.Setenv("API_KEY", "{env:HOME}")
	t.Setenv("INPUT_USER", "ada")
	t.Setenv("exact.id", "exact")
	for text, want := range map[string]string{
		"${input:api-key} ${input:apiKey}":   "{env:HOME} {env:HOME}",
		"${input:user} ${input:exact.id}":    "ada exact",
		"{env:INPUT_USER}/${user.id}":        "ada/bea",
		"${NO_A:-${NO_B:-${NO_C:-deep}}}":    "deep",
		"${NO_A:-${user.id}}":                "bea",
		"$API_KEY $(date) ${1} ${#a} ${a%b}": "$API_KEY $(date) ${1} ${#a} ${a%b}",
		"${a#${INPUT_USER}} ${open {env":     "${a#ada} ${open {env",
	} {
		item := parseEntry(t, "f.json", `"args": ["`+text+`"]`)
		require.NoError(t, item.Err)
		assert.Equal(t, []string{want}, item.Entry.For("bea").Args)
	}
}

func TestWhatCannotBeFilledInRefusesTheEntry(t *testing.T) {
	for keys, problem := range map[string]string{
		`"envFile": "tokens/${user.id}.env"`:                     "once for all users",
		`"env": {"A": "{file:tokens/${user.id}}"}`:               "once for all users",
		`"env": {"A": "${TOKEN_${user.id}}"}`:                    "from another",
		`"env": {"A": "${env:TOKEN_${user.id}:-none}"}`:          "from another",
		`"env": {"A": "{env:${user.id}}"}`:                       "from another",
		`"env": {"A": "${input:key-${user.id}}"}`:                "from another",
		`"env": {"A_${user.id}": "a"}`:                           "no ${…}",
		`"inherit_env": ["TOKEN_${user.id}"]`:                    "no ${…}",
		`"deny": ["^${user.id}"]`:                                "no ${…}",
		`"oauth": {"client_id": "${user.id}"}`:                   "share one sign-in",
		`"env": {"A": "{env:UNSET_ONE}"}`:                        "UNSET_ONE, which is not set",
		`"env": {"A": "$UNSET_ONE"}`:                             "UNSET_ONE, which is not set",
		`"args": ["--key=$UNSET_ONE"]`:                           "UNSET_ONE, which is not set",
		`"env": {"A": "$(get hunter2)"}`:                         "does not run",
		`"env": {"A": "{file:absent}"}`:                          "cannot be read",
		`"env": {"A": "${input:my key}"}`:                        "does not have",
		`"env": {"A": "${input:pin}"}`:                           "from the variable PIN",
		`"env": {"A": "${{ secrets.A }}"}`:                       "only its editor",
		`"cwd": "${workspaceFolder:other}"`:                      "only its editor",
		`"headersHelper": "get hunter2"`:                         "supplies a credential",
		`"authProviderType": "google_credentials"`:               "supplies a credential",
		`"bearer": "hunter2"`:                                    "supplies a credential",
		`"options": {"apiKey": "hunter2"}`:                       "supplies a credential",
		`"requestOptions": {"clientCertificate": {"cert": "a"}}`: "supplies a credential",
		`"auth": {"type": "api-key", "value": "hunter2"}`:        "supplies a credential",
		`"oauthGrantType": "client_credentials"`:                 "client_secret",
		`"apiKey": "hunter2"`:                                    "supplies a credential",
		`"auth": {"type": "bearer", "token": "hunter2"}`:         "supplies a credential",
		`"transport": {"headers": {"Authorization": "hunter2"}}`: "supplies a credential",
	} {
		err := parseEntry(t, filepath.Join(".gemini", "settings.json"), keys).Err
		require.ErrorContains(t, err, problem, keys)
		assert.NotContains(t, err.Error(), "hunter2")
		assert.NotContains(t, err.Error(), userMark)
	}
	assert.NoError(t, parseEntry(t, "f.json", `"apiKey": "", "requiresAuth": true, "maxTokens": 5, "auth": "oauth", "author": "ada", "environment": "test"`).Err)
}

func TestValuesFromFilesAndInputsAreSecrets(t *testing.T) {
	t.Setenv("PIN", "typed-by-a-person")
	dir := t.TempDir()
	token, path := filepath.Join(dir, "token"), filepath.Join(dir, "f.json")
	require.NoError(t, os.WriteFile(token, []byte("kept-in-a-file\r\n"), 0o600))
	item := parseEntry(t, path, `"args": ["{file:token}", "${input:pin}"]`)
	require.NoError(t, item.Err)
	assert.Equal(t, "[redacted] [redacted]", item.Entry.Credentials().Text("kept-in-a-file typed-by-a-person"))
	assert.Equal(t, []string{token}, item.Files)

	require.NoError(t, os.WriteFile(path, []byte(`{"servers": {"a": {"disabled": true, "headers": {"A": "{file:token}"}}}}`), 0o600))
	_, places, err := LoadWithPlaces(path)
	require.NoError(t, err)
	assert.Equal(t, []string{token}, places.Files, "the sandbox hides it, although its entry is disabled")

	require.NoError(t, os.WriteFile(token, []byte(userMark), 0o600))
	assert.ErrorContains(t, parseEntry(t, path, `"args": ["{file:token}"]`).Err, "NUL")
}

func TestTextThatOnlyLooksLikeAVariableStays(t *testing.T) {
	for _, text := range []string{
		"pa$hunter2", "x7$(hunter2", "$2b$10$hunter2", "https://example.com/a?$top=5&$skip=1",
		"spawn(c,{env:process.env})", "spawn(c, {env: all})", "spawn(c,{env:{...process.env}})", "f({env:e,cwd:d})", "f({file:'a'})", "jq {file: .name}",
	} {
		item := parseEntry(t, filepath.Join(".gemini", "settings.json"), `"args": ["`+text+`"]`)
		if assert.NoError(t, item.Err, text) {
			assert.Equal(t, []string{text}, item.Entry.Args)
		}
	}
}
