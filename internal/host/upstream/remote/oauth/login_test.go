package oauth

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBrowserComesBackToTheEntrysRedirectURI(t *testing.T) {
	newHome(t)
	account := robot(newSite(t))
	account.RedirectURI = "http://localhost/oauth/callback"
	listener, redirect, err := account.listen(t.Context())
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	assert.Regexp(t, `^http://localhost:\d+/oauth/callback$`, redirect)
	require.NoError(t, login(t, account))

	account.RedirectURI = "https://example.com/callback"
	assert.ErrorContains(t, login(t, account), "must be on this machine")
}

func TestNewClientNeedsNoRedirectURIOfAnotherProgram(t *testing.T) {
	newHome(t)
	assert.NoError(t, login(t, &Account{Name: "notes", URL: newSite(t).url + "/mcp", RedirectURI: "editor://oauth/callback"}))
}
