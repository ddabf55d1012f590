package oauth

import (
	"cmp"
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/oauthflow"
)

// site is an MCP server's metadata and an authorization server in one. It gives a token to anyone.
type site struct {
	url string

	mu sync.Mutex
	// names is the issuer in the resource's metadata, and endpoint the token endpoint in the issuer's, which has none if that is empty.
	names, endpoint string
	redirect        string
	// got holds the secrets and refresh tokens that were posted to it.
	got []string
	// scope is the last that was asked for.
	scope string
	// registered is the scope of the last client that it registered.
	registered string
}

func newSite(t *testing.T) *site {
	s := &site{}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url, s.names, s.endpoint = server.URL, server.URL, server.URL+"/token"
	return s
}

func (s *site) set(field *string, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*field = value
}

func (s *site) secrets() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.got
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	answer := func(document map[string]any) { _ = json.NewEncoder(w).Encode(document) }
	s.scope = cmp.Or(r.FormValue("scope"), s.scope)
	switch {
	case r.URL.Path == "/.well-known/oauth-protected-resource/mcp":
		answer(map[string]any{"resource": "http://" + r.Host + "/mcp", "authorization_servers": []string{s.names}, "scopes_supported": []string{"read"}})
	case r.URL.Path == "/.well-known/oauth-authorization-server" && s.endpoint != "":
		answer(map[string]any{
			"issuer": s.url, "authorization_endpoint": s.url + "/authorize", "token_endpoint": s.endpoint,
			"registration_endpoint": s.url + "/register", "code_challenge_methods_supported": []string{"S256"},
		})
	case r.URL.Path == "/authorize" && strings.Contains(s.scope, "unknown"):
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?error=invalid_scope&state="+url.QueryEscape(r.FormValue("state")), http.StatusFound)
	case r.URL.Path == "/authorize":
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?code=c&state="+url.QueryEscape(r.FormValue("state")), http.StatusFound)
	case r.URL.Path == "/register":
		var client struct{ Scope string }
		if json.NewDecoder(r.Body).Decode(&client) != nil || strings.Contains(client.Scope, "unregistrable") {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		s.registered = client.Scope
		w.WriteHeader(http.StatusCreated)
		answer(map[string]any{"client_id": "registered", "client_secret": "made by " + s.url, "token_endpoint_auth_method": "client_secret_post"})
	case r.Method != http.MethodPost:
		w.WriteHeader(http.StatusNotFound)
	case s.redirect != "":
		http.Redirect(w, r, s.redirect, http.StatusTemporaryRedirect)
	default:
		_, password, _ := r.BasicAuth()
		s.got = append(s.got, password+r.FormValue("client_secret")+r.FormValue("refresh_token"))
		answer(map[string]any{"access_token": "access-token", "refresh_token": ", refreshed", "token_type": "Bearer", "expires_in": 3600})
	}
}

// newHome gives the test a configuration directory.
func newHome(t *testing.T) {
	home := t.TempDir()
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		t.Setenv(name, home)
	}
}

// robot is the account of a worker that has just started.
func robot(server *site) *Account {
	return &Account{Name: "notes", URL: server.url + "/mcp", ClientID: "robot", ClientSecret: "secret"}
}

func refusalOf(a *Account) *http.Response {
	address, _ := url.Parse(a.URL)
	return &http.Response{StatusCode: http.StatusUnauthorized, Header: http.Header{}, Body: http.NoBody, Request: &http.Request{URL: address}}
}

func renew(t *testing.T, a *Account) error {
	return a.Renew(t.Context(), refusalOf(a), a.Token(t.Context()))
}

// browser opens each address that a sign-in prints.
type browser struct {
	t      *testing.T
	visits sync.WaitGroup
}

func (b *browser) Write(text []byte) (int, error) {
	if page := regexp.MustCompile(`(?m)^http\S+`).Find(text); page != nil {
		b.visits.Go(func() {
			request, _ := http.NewRequestWithContext(b.t.Context(), http.MethodGet, string(page), nil)
			if response, err := http.DefaultClient.Do(request); assert.NoError(b.t, err) {
				_ = response.Body.Close()
			}
		})
	}
	return len(text), nil
}

func login(t *testing.T, a *Account) error {
	b := &browser{t: t}
	defer b.visits.Wait()
	return a.Login(t.Context(), refusalOf(a), b)
}

var grants = map[string]func(*testing.T, *Account) error{"client credentials": renew, "login": login}

func TestSecretGoesOnlyWhereItWentFirst(t *testing.T) {
	changes := map[string]func(server, other *site){
		"another issuer": func(server, other *site) { server.set(&server.names, other.url) },
		"another issuer with no metadata": func(server, other *site) {
			server.set(&server.names, other.url)
			other.set(&other.endpoint, "")
		},
		"another token endpoint": func(server, other *site) { server.set(&server.endpoint, other.url+"/token") },
	}
	for grant, signIn := range grants {
		for name, change := range changes {
			t.Run(grant+", "+name, func(t *testing.T) {
				newHome(t)
				server, other := newSite(t), newSite(t)
				running := robot(server)
				require.NoError(t, signIn(t, running))
				assert.Equal(t, []string{"secret"}, server.secrets())

				change(server, other)
				edited := robot(server)
				edited.Name, edited.ClientSecret = "renamed", "rotated"
				for _, account := range []*Account{running, robot(server), edited} {
					assert.ErrorContains(t, signIn(t, account), `set "token_url"`)
				}
				assert.Empty(t, other.secrets())

				edited.TokenURL = other.url + "/token"
				require.NoError(t, signIn(t, edited))
				assert.Equal(t, []string{"rotated"}, other.secrets())
			})
		}
	}
}

func TestNamedIssuerHoldsFromTheFirstUse(t *testing.T) {
	for grant, signIn := range grants {
		t.Run(grant, func(t *testing.T) {
			newHome(t)
			server, other := newSite(t), newSite(t)
			account := robot(server)
			account.Issuer = server.url + "/"
			server.set(&server.names, other.url)
			assert.ErrorContains(t, signIn(t, account), `change "issuer"`)
			assert.Empty(t, other.secrets())

			server.set(&server.names, server.url)
			require.NoError(t, signIn(t, account))
			server.set(&server.endpoint, other.url+"/token")
			assert.ErrorContains(t, signIn(t, account), `set "token_url"`)
			assert.Empty(t, other.secrets())

			server.set(&server.names, other.url)
			account.Issuer = other.url
			require.NoError(t, signIn(t, account))
			assert.Equal(t, []string{"secret"}, other.secrets())
		})
	}
}

func TestRegisteredClientAndRefreshTokenStayWithTheirIssuer(t *testing.T) {
	newHome(t)
	server, other := newSite(t), newSite(t)
	account := &Account{Name: "notes", URL: server.url + "/mcp"}
	require.NoError(t, login(t, account))
	server.set(&server.names, other.url)
	require.NoError(t, renew(t, account))
	assert.Equal(t, []string{"made by " + server.url, "made by " + server.url + ", refreshed"}, server.secrets())
	assert.Equal(t, "[redacted] [redacted]", account.Tokens().Text("access-token made by "+server.url))

	account.Issuer = server.url
	other.set(&other.endpoint, "")
	assert.ErrorContains(t, login(t, account), `change "issuer"`)
	account.Issuer = ""
	require.NoError(t, login(t, account))
	assert.Equal(t, []string{"made by " + other.url}, other.secrets())
}

func TestNoRedirectTakesASecretElsewhere(t *testing.T) {
	newHome(t)
	server, other := newSite(t), newSite(t)
	signedIn := robot(server)
	signedIn.Name = "signed-in"
	require.NoError(t, login(t, signedIn))
	server.set(&server.redirect, other.url+"/token")
	assert.ErrorContains(t, renew(t, signedIn), "redirect")
	assert.ErrorContains(t, renew(t, robot(server)), "redirect")
	assert.ErrorContains(t, login(t, robot(server)), "redirect")
	assert.Empty(t, other.secrets())
}

func TestSignInFromBeforePinsCountsAsTheFirstUse(t *testing.T) {
	newHome(t)
	server, other := newSite(t), newSite(t)
	require.NoError(t, login(t, robot(server)))
	require.NoError(t, robot(server).pinFile().Remove())
	server.set(&server.names, other.url)
	assert.ErrorContains(t, login(t, robot(server)), `set "token_url"`)
	assert.Empty(t, other.secrets())
}

func TestWithNowhereToPinTheEntryMustNameTheIssuer(t *testing.T) {
	newHome(t)
	server := newSite(t)
	account := robot(server)
	path, err := account.pinFile().MakeFolder()
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(path+".new", 0o700)) // No account can write a file there.
	assert.ErrorContains(t, renew(t, account), `set "issuer" or "token_url"`)
	assert.Empty(t, server.secrets())

	account.Issuer = server.url
	assert.NoError(t, renew(t, account))
}

func TestServerInClearDoesNotChooseWhereTheSecretGoes(t *testing.T) {
	for grant, signIn := range grants {
		newHome(t)
		server := newSite(t)
		account := robot(server)
		account.URL = "http://notes.example/mcp"
		usual := flow
		t.Cleanup(func() { flow = usual })
		flow = oauthflow.New(&http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(server.url, "http://"))
		}})
		assert.ErrorContains(t, signIn(t, account), `set "issuer" or "token_url"`, grant)
		assert.Empty(t, server.secrets(), grant)

		account.Issuer = server.url
		assert.NoError(t, signIn(t, account), grant)
	}
}
