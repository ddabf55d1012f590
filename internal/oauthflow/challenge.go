package oauthflow

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
)

// maxScopes bounds what a server can make a client remember and ask for.
const maxScopes = 200

// Challenge is what a server's 401 or 403 says. Any part may be missing.
type Challenge struct {
	MetadataURL string
	Scopes      []string
	// LacksScope says that the token is valid, and that the request needs Scopes.
	LacksScope bool
}

// ChallengeIn reads the headers of a refusal.
func ChallengeIn(header http.Header) (found Challenge) {
	challenges, _ := oauthex.ParseWWWAuthenticate(header.Values("WWW-Authenticate")) // The well-known metadata may still say enough.
	for _, challenge := range challenges {
		address := challenge.Params["resource_metadata"]
		if challenge.Scheme != "bearer" {
			found.MetadataURL = cmp.Or(found.MetadataURL, address)
			continue
		}
		found.MetadataURL = cmp.Or(address, found.MetadataURL)
		found.Scopes = Union(found.Scopes, strings.Fields(challenge.Params["scope"]))
		found.LacksScope = found.LacksScope || challenge.Params["error"] == "insufficient_scope"
	}
	return found
}

// scopeToken is RFC 6749's grammar, with a bound.
var scopeToken = regexp.MustCompile(`^[!#-\[\]-~]{1,500}$`)

// Union returns each valid scope of the lists once, in order.
func Union(lists ...[]string) (scopes []string) {
	for _, scope := range slices.Concat(lists...) {
		if len(scopes) < maxScopes && scopeToken.MatchString(scope) && !slices.Contains(scopes, scope) {
			scopes = append(scopes, scope)
		}
	}
	return scopes
}
