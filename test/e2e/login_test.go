//go:build unix

package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"github.com/weft-mcp/weft/test/testbed"
)

// protected is a remote server with an authorization server of its own, whose refresh tokens work once.
type protected struct {
	url string
	// issuer is the one that its metadata names.
	issuer atomic.Value

	mu                         sync.Mutex
	issued                     int
	access, refresh, challenge string
	scope                      string // of the last sign-in
	// needs is a scope without which a call gets a 403.
	needs string
}

func newProtected(t *testing.T) *protected {
	g, mux := &protected{}, http.NewServeMux()
	base := serveHTTP(t, mux).URL
	g.url = base + "/mcp"
	document := func(pattern string, status int, content args) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) { writeDocument(w, status, content) })
	}
	g.issuer.Store(base)
	mux.HandleFunc("/resource", func(w http.ResponseWriter, _ *http.Request) {
		writeDocument(w, http.StatusOK, args{"resource": g.url, "authorization_servers": []any{g.issuer.Load()}, "scopes_supported": []string{"read", "admin"}})
	})
	document("/register", http.StatusCreated, args{"client_id": "registered", "token_endpoint_auth_method": "none"})
	document("/.well-known/oauth-authorization-server", http.StatusOK, args{
		"issuer": base, "authorization_endpoint": base + "/authorize", "token_endpoint": base + "/token", "registration_endpoint": base + "/register",
		"code_challenge_methods_supported": []string{"S256"}, "token_endpoint_auth_methods_supported": []string{"client_secret_post"},
	})
	mux.HandleFunc("/authorize", func(w http.ResponseWriter, r *http.Request) {
		g.mu.Lock()
		g.challenge, g.scope = r.FormValue("code_challenge"), r.FormValue("scope")
		g.mu.Unlock()
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?code=c&state="+url.QueryEscape(r.FormValue("state")), http.StatusFound)
	})
	mux.HandleFunc("/token", g.issue)
	server := httpHandler(newHosted(t), nil)
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		g.mu.Lock()
		isValid := g.access != "" && r.Header.Get("Authorization") == "Bearer "+g.access
		needs, granted := g.needs, g.scope
		g.mu.Unlock()
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if isValid && bytes.Contains(body, []byte("tools/call")) && !strings.Contains(granted, needs) {
			w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="`+needs+`", resource_metadata="`+base+`/resource"`)
			w.WriteHeader(http.StatusForbidden)
			return
		}
		if isValid {
			server.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+base+`/resource"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	return g
}

func writeDocument(w http.ResponseWriter, status int, content args) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(content)
}

func (g *protected) issue(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !map[string]bool{
		"authorization_code": oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) == g.challenge,
		"refresh_token":      r.FormValue("refresh_token") == g.refresh && r.FormValue("resource") == g.url,
		"client_credentials": r.FormValue("client_id") == "robot" && r.FormValue("client_secret") == "right-secret",
	}[r.FormValue("grant_type")] {
		writeDocument(w, http.StatusBadRequest, args{"error": "invalid_grant"})
		return
	}
	g.issued++
	g.scope = cmp.Or(r.FormValue("scope"), g.scope)
	g.access, g.refresh = fmt.Sprint("access-token-", g.issued), fmt.Sprint("refresh-token-", g.issued)
	writeDocument(w, http.StatusOK, args{"access_token": g.access, "refresh_token": g.refresh, "token_type": "Bearer", "expires_in": 3600})
}

func (g *protected) expire() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.access = ""
}

// workerAt runs cmd/worker with a home directory of the test's.
func workerAt(t *testing.T, home string, flags ...string) *testbed.Process {
	cmd := testbed.Command(t, testbed.WorkerProgram, flags...)
	cmd.Env = append(cmd.Env, "HOME="+home, "XDG_CONFIG_HOME="+home)
	return testbed.Start(t, cmd)
}

func TestOperatorSignsInOnce(t *testing.T) {
	t.Parallel()
	g, f, home := newProtected(t), testbed.NewFabric(t), t.TempDir()
	file := testbed.File(t, "mcp.json", serversJSON(t, args{"My Notes": args{"url": g.url}}))
	w := workerAt(t, home, "--nats", f.NATS, "--servers", file)
	w.Await(`My-Notes.*401 Unauthorized.*worker login My-Notes`)

	login := workerAt(t, home, "login", "My Notes", "--servers", file)
	page, err := url.Parse(login.Await(`(?m)^http\S+`))
	require.NoError(t, err)
	assert.Equal(t, http.StatusBadRequest, testbed.NewRaw(t, page.Query().Get("redirect_uri")+"?code=x&state=other").Get("").Status)
	assert.Equal(t, http.StatusOK, testbed.NewRaw(t, page.String()).Get("").Status)
	stored, err := os.Stat(login.Await(`The token is in (.*), where`))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), stored.Mode())
	require.Zero(t, login.ExitCode())

	w.Await(`msg=serving`)
	client := testbed.Connect(t, f.Edge().URL+"/mcp", testbed.Legacy, nil)
	for i := 1; i <= 2; i++ {
		assert.Equal(t, fmt.Sprint("Bearer access-token-", i), client.Text("My-Notes__header", args{"text": "Authorization"}))
		g.expire()
	}
	workerAt(t, home, "--nats", f.NATS, "--servers", file).Await(`msg=serving`)
	assert.Equal(t, "Bearer access-token-3", client.Text("My-Notes__header", args{"text": "Authorization"}))
	assert.NotContains(t, w.Output()+login.Output(), "-token-")
}

func TestClientCredentialsNeedNoPerson(t *testing.T) {
	t.Parallel()
	g, f := newProtected(t), testbed.NewFabric(t)
	w := workerAt(t, t.TempDir(), "--nats", f.NATS, "--servers", testbed.File(t, "mcp.json", serversJSON(t, args{
		"right":  args{"url": g.url, "oauth": args{"client_id": "robot", "client_secret": "right-secret"}},
		"wrong":  args{"url": g.url, "oauth": args{"clientId": "robot", "clientSecret": "wrong-secret"}},
		"header": args{"url": g.url, "headers": args{"Authorization": "Bearer wrong-secret"}},
	})))
	w.Await(`service=wrong .*client credentials.*invalid_grant`)
	w.Await(`service=header .*401.*headers`)
	w.Await(`msg=serving service=right`)
	client := testbed.Connect(t, f.Edge().URL+"/mcp", testbed.Modern, nil)
	first := client.Text("right__header", args{"text": "Authorization"})
	g.expire()
	assert.NotEqual(t, first, client.Text("right__header", args{"text": "Authorization"}))
	assert.NotContains(t, w.Output(), "-secret")
}

func TestClientCredentialsAskOnlyForTheEntrysScopes(t *testing.T) {
	t.Parallel()
	g := newProtected(t)
	entry := args{"url": g.url, "oauth": args{"client_id": "robot", "client_secret": "right-secret", "scopes": []string{"read"}}}
	file := testbed.File(t, "mcp.json", serversJSON(t, args{"a": entry}))
	workerAt(t, t.TempDir(), "--nats", testbed.NewFabric(t).NATS, "--servers", file).Await(`msg=serving`)
	g.mu.Lock()
	defer g.mu.Unlock()
	assert.Equal(t, "read", g.scope)
}

func TestLoginToAnOpenServerSaysThatItMayNeedNone(t *testing.T) {
	t.Parallel()
	login := workerAt(t, t.TempDir(), "login", "a", "--url", serveHTTP(t, httpHandler(newHosted(t), nil)).URL)
	login.Await(`a answers without asking for a sign-in`)
	assert.NotZero(t, login.ExitCode())
}

func TestClientSecretStaysWithItsIssuerAcrossRestarts(t *testing.T) {
	t.Parallel()
	g, other, f, home := newProtected(t), newProtected(t), testbed.NewFabric(t), t.TempDir()
	oauth := args{"client_id": "robot", "client_secret": "right-secret"}
	file := func() string {
		return testbed.File(t, "mcp.json", serversJSON(t, args{"a": args{"url": g.url, "oauth": oauth}}))
	}
	first := workerAt(t, home, "--nats", f.NATS, "--servers", file())
	first.Await(`msg=serving`)
	first.Stop(testbed.Patience)

	elsewhere := strings.TrimSuffix(other.url, "/mcp")
	g.issuer.Store(elsewhere)
	workerAt(t, home, "--nats", f.NATS, "--servers", file()).Await(`no secret was sent.*token_url`)
	workerAt(t, home, "login", "a", "--servers", file()).Await(`no secret was sent.*token_url`)
	oauth["issuer"] = strings.TrimSuffix(g.url, "/mcp")
	workerAt(t, t.TempDir(), "--nats", f.NATS, "--servers", file()).Await(`no secret was sent.*change .+issuer`)
	other.mu.Lock()
	defer other.mu.Unlock()
	assert.Zero(t, other.issued)
}

// signIn runs "worker login", and opens the page that it prints.
func signIn(t *testing.T, home string, flags ...string) {
	login := workerAt(t, home, append([]string{"login"}, flags...)...)
	testbed.NewRaw(t, login.Await(`(?m)^(http\S+)\n`)).Get("")
	require.Zero(t, login.ExitCode())
}

func TestLoginAfterA403AsksForBothScopes(t *testing.T) {
	t.Parallel()
	g, f, home := newProtected(t), testbed.NewFabric(t), t.TempDir()
	g.needs = "write"
	file := testbed.File(t, "mcp.json", serversJSON(t, args{"a": args{"url": g.url + "?project=demo"}}))
	signIn(t, home, "a", "--servers", file)
	workerAt(t, home, "--nats", f.NATS, "--servers", file).Await(`msg=serving`)
	client := testbed.Connect(t, f.Edge().URL+"/mcp", testbed.Legacy, nil)
	assert.Regexp(t, `403 Forbidden.*"write"; run: worker login a`, testbed.TextOf(client.Call("a__header", args{"text": "Authorization"})))

	signIn(t, home, "a", "--servers", file)
	assert.Equal(t, "Bearer access-token-2", client.Text("a__header", args{"text": "Authorization"}))
	g.mu.Lock()
	defer g.mu.Unlock()
	assert.Equal(t, "read admin write", g.scope)
}
