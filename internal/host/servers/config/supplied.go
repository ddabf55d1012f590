package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// Clients have many keys that supply a credential. To ignore one would reach the server as nobody, or as somebody else.

var (
	// headerKeys are read by readSuppliedHeaders. A later one wins.
	headerKeys = []string{"http_headers", "env_http_headers", "bearer_token", "bearer_token_env_var"}
	// requestKeys have "headers" inside, in the files of Copilot and Continue.
	requestKeys = []string{"requestInit", "requestOptions"}
	// optionKeys hold options for the connection. Other objects in an entry often only describe its credentials.
	optionKeys = append([]string{"options", "transport"}, requestKeys...)
	// otherMethod matches a "type" of authentication that is no sign-in.
	otherMethod = regexp.MustCompile(`^(bearer|basic|api.?key|token|header)`)
	// supplying matches a plain key that holds a credential, or says where one comes from.
	supplying = regexp.MustCompile(`((api|access|private|secret|client|license)key|token|secret|password|credential|auth|authorization|authentication|` +
		`bearer|jwt|cookie|header|cert|certificate)s?(helper|command|cmd|file|path|env|envvar|var|provider|providertype)?$|^env(files|keys|vars|from)$|serviceaccount$`)
	// ownMethods are the values by which such a key only names what Weft does anyway.
	ownMethods = []string{"true", "false", "none", "oauth", "oauth2", "dynamic_discovery"}
)

const cannotSupply = `supplies a credential in a way that Weft lacks; put it into "headers", "env" or "oauth", as ${NAME} or {file:PATH}, and remove this key`

func suppliesCredential(plain string, value hujson.Value) bool {
	return supplying.MatchString(plain) && !isEmpty(value) && value.Value.Kind() != '0' && !slices.Contains(ownMethods, written(value))
}

func isHeaderKey(plain string) bool {
	return slices.ContainsFunc(headerKeys, func(known string) bool { return plainKey(known) == plain })
}

// readCopilotKey reports whether an entry's key is one that Copilot has in place of "oauth".
func (r *reader) readCopilotKey(e *Entry, key string, value hujson.Value) bool {
	switch key {
	case "oauthClientId":
		e.OAuth.ClientID = r.text(key, value)
	case "oauthScopes":
		e.OAuth.Scopes = r.scopes(key, value)
	case "oauthGrantType":
		if written(value) == "client_credentials" {
			r.fail(key, value, `takes its secret from Copilot's keychain; set "client_secret" in "oauth", and remove this key`)
		}
	default:
		return false
	}
	return true
}

// readSuppliedHeaders adds the headers of other clients' keys to those in "headers".
func (r *reader) readSuppliedHeaders(e *Entry) {
	for _, key := range requestKeys {
		if headers := valueAt(r.entry.Value, key, "headers"); !isNull(headers) {
			e.addHeaders(r.table(key, headers, r.text))
		}
	}
	for _, known := range headerKeys {
		for _, member := range membersOf(r.entry.Value) {
			if key := keyOf(member); plainKey(key) == plainKey(known) && !isComment(key) && !isEmpty(member.Value) {
				e.addHeaders(r.suppliedHeaders(known, member.Value))
			}
		}
	}
}

func (r *reader) suppliedHeaders(key string, value hujson.Value) map[string]string {
	switch key {
	case "bearer_token":
		return map[string]string{"Authorization": "Bearer " + r.text(key, value)}
	case "bearer_token_env_var":
		return map[string]string{"Authorization": "Bearer " + r.namedVariable(key, value)}
	case "env_http_headers":
		return r.table(key, value, r.namedVariable)
	}
	return r.table(key, value, r.text)
}

func (e *Entry) addHeaders(headers map[string]string) {
	for name := range headers {
		maps.DeleteFunc(e.Headers, func(known, _ string) bool { return strings.EqualFold(known, name) })
	}
	e.Headers = merged(e.Headers, headers)
}

// merged may change the first map.
func merged(first, second map[string]string) map[string]string {
	if first == nil {
		return second
	}
	maps.Copy(first, second)
	return first
}
