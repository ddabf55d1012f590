package oauth

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// forbid gives the account a 403 that asks for a scope.
func forbid(t *testing.T, a *Account, scope string) error {
	refusal := refusalOf(a)
	refusal.StatusCode = http.StatusForbidden
	refusal.Header.Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="`+scope+`"`)
	return a.Renew(t.Context(), refusal, a.Token(t.Context()))
}

func (s *site) lastScope() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scope
}

func TestEachLaterLoginAsksForWhatTheServerHasDemanded(t *testing.T) {
	newHome(t)
	server := newSite(t)
	person := func() *Account { return &Account{Name: "notes", URL: server.url + "/mcp"} }
	require.NoError(t, login(t, person()))
	assert.ErrorContains(t, forbid(t, person(), "write"), "run: worker login notes")
	assert.ErrorContains(t, forbid(t, person(), "delete"), "run: worker login notes")
	for range 2 {
		require.NoError(t, login(t, person()))
		assert.Equal(t, "read delete write", server.lastScope())
	}
	assert.ErrorContains(t, forbid(t, person(), "write"), "in vain")

	require.Error(t, forbid(t, person(), "unknown"))
	assert.ErrorContains(t, login(t, person()), "invalid_scope")
	assert.NoError(t, login(t, person()), "a scope that the issuer refuses is forgotten")
}

func TestClientWidensItsTokenAtOnce(t *testing.T) {
	newHome(t)
	server := newSite(t)
	account := robot(server)
	require.NoError(t, renew(t, account))
	require.NoError(t, forbid(t, account, "write"))
	require.NoError(t, renew(t, account))
	assert.Equal(t, "read write", server.lastScope())
	assert.ErrorContains(t, forbid(t, account, "write"), "in vain")
}

func TestNoServerWidensTheEntrysScopes(t *testing.T) {
	for grant, signIn := range grants {
		newHome(t)
		server := newSite(t)
		account := robot(server)
		account.Scopes = []string{"list"}
		require.NoError(t, signIn(t, account))
		assert.ErrorContains(t, forbid(t, account, "write"), `add that to "scopes"`, grant)
		require.NoError(t, signIn(t, account))
		assert.Equal(t, "list", server.lastScope(), grant)
	}
}

func TestClientIsRegisteredWithItsScopesIfTheIssuerTakesThem(t *testing.T) {
	for scope, want := range map[string]string{"write": "read write", "unregistrable": ""} {
		newHome(t)
		server := newSite(t)
		require.NoError(t, login(t, &Account{Name: "notes", URL: server.url + "/mcp", Scopes: []string{"read", scope}}))
		assert.Equal(t, "read "+scope, server.lastScope())
		assert.Equal(t, want, server.registered)
	}
}
