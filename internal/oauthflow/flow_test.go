package oauthflow

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
)

const redirect = "https://edge.example.com/callback"

var flow = New(http.DefaultTransport)

func mustParse(t *testing.T, address string) *url.URL {
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	return parsed
}

// serve answers each path with its document, in which "$" stands for the origin. The token that it hands out is the request's form.
func serve(t *testing.T, documents map[string]string) (origin string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch document := documents[r.URL.Path]; {
		case r.URL.Path == "/as/token" && r.ParseForm() == nil:
			_ = json.NewEncoder(w).Encode(map[string]string{"access_token": r.PostForm.Encode(), "refresh_token": "again"})
		case document == "":
			w.WriteHeader(http.StatusNotFound)
		default:
			_, _ = w.Write([]byte(strings.ReplaceAll(document, "$", "http://"+r.Host)))
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// site returns the documents of a server, and of an issuer with more members in its metadata.
func site(resource, more string) map[string]string {
	return map[string]string{
		wellKnown: `{"resource": "` + resource + `", "authorization_servers": ["$/as"], "scopes_supported": ["read"]}`,
		"/.well-known/oauth-authorization-server/as": `{"issuer": "$/as", "authorization_endpoint": "$/as/authorize", "token_endpoint": "$/as/token"` + more + `}`,
		"/as/register": `{"client_id": "registered"}`,
	}
}

func discover(t *testing.T, more string) *Issuer {
	issuer, err := flow.Discover(t.Context(), mustParse(t, serve(t, site("$/mcp", more))+"/mcp"), Challenge{}, "")
	require.NoError(t, err)
	return issuer
}

func TestMetadataMayNameTheServerOrAPlaceAboveIt(t *testing.T) {
	for _, c := range []struct {
		path, resource string
		fits           bool
	}{
		{"/mcp?project=demo", "$/mcp", true},
		{"/mcp?project=demo", "$/mcp?project=demo", true},
		{"/mcp/", "$/mcp", true},
		{"/mcp", "$/mcp/", true},
		{"/v1/mcp", "$", true},
		{"/v1/mcp", "$/v1/", true},
		{"/mcp2", "$/mcp", false},
		{"/mcp", "$/mcp/admin", false},
		{"/mcp?key=hunter2", "https://other.example.com/mcp", false},
	} {
		origin := serve(t, site(c.resource, ""))
		issuer, err := flow.Discover(t.Context(), mustParse(t, origin+c.path), Challenge{}, "")
		if c.fits {
			require.NoError(t, err, c)
			assert.Equal(t, []string{origin + "/as", strings.ReplaceAll(c.resource, "$", origin)}, []string{issuer.Issuer, issuer.Resource})
		} else {
			require.ErrorContains(t, err, "another address than the server's", c)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestServerWithNoMetadataIsItsOwnIssuer(t *testing.T) {
	origin := serve(t, nil)
	issuer, err := flow.Discover(t.Context(), mustParse(t, origin+"/mcp?key=hunter2"), Challenge{}, "")
	require.NoError(t, err)
	assert.Equal(t, []string{origin + "/token", origin + "/mcp"}, []string{issuer.TokenEndpoint, issuer.Resource})

	_, err = flow.Discover(t.Context(), mustParse(t, origin+"/mcp"), Challenge{MetadataURL: origin + "/absent"}, "")
	assert.ErrorContains(t, err, "announces cannot be read: its status is 404")
}

func TestPlacesOfMetadata(t *testing.T) {
	for address, isAllowed := range map[string]bool{
		"https://MCP.example.com:443/a": true, "https://cdn.example.com/a": true,
		"http://mcp.example.com/a": false, "https://localhost/a": false, "https://10.0.0.1/a": false, "https://[fe80::1]/a": false,
	} {
		assert.Equal(t, isAllowed, checkPlace(mustParse(t, address), mustParse(t, "https://mcp.example.com/mcp")) == nil, address)
	}
}

func TestWhichClientSignsIn(t *testing.T) {
	const (
		pkce, plain = `, "code_challenge_methods_supported": ["S256"]`, `, "code_challenge_methods_supported": ["plain"]`
		registers   = `, "registration_endpoint": "$/as/register"`
		documents   = `, "client_id_metadata_document_supported": true`
		published   = "https://example.com/weft.json"
	)
	for _, c := range []struct {
		metadata string
		own      Identity
		want     string
	}{
		{pkce + registers + documents, Identity{ID: "by hand", MetadataURL: published}, "by hand"},
		{pkce + registers + documents, Identity{MetadataURL: published}, published},
		{pkce + registers + documents, Identity{}, "registered"},
		{pkce + registers, Identity{MetadataURL: published}, "registered"},
		{pkce + documents, Identity{}, ErrNeedsMetadataURL.Error()},
		{pkce, Identity{MetadataURL: published}, ErrNeedsClientID.Error()},
		{registers, Identity{ID: "by hand"}, "by hand"},
		{registers + documents, Identity{MetadataURL: published}, "does not name PKCE"},
		{plain, Identity{ID: "by hand"}, "lacks PKCE with S256"},
	} {
		if client, err := flow.ClientAt(t.Context(), discover(t, c.metadata), c.own, redirect, nil); err != nil {
			assert.ErrorContains(t, err, c.want, c)
		} else {
			assert.Equal(t, c.want, client.ClientID, c)
		}
	}
}

func formOf(t *testing.T, grant *Grant, err error) url.Values {
	require.NoError(t, err)
	form, err := url.ParseQuery(grant.Token.AccessToken)
	require.NoError(t, err)
	return form
}

func TestSignInGoesOnFromItsStoredAttempt(t *testing.T) {
	issuer := discover(t, `, "scopes_supported": ["offline_access"]`)
	stored, err := json.Marshal(issuer.Begin(issuer.client("by hand", ""), redirect, issuer.Scopes))
	require.NoError(t, err)
	var attempt Attempt
	require.NoError(t, json.Unmarshal(stored, &attempt))
	page := mustParse(t, attempt.Page).Query()
	assert.Equal(t, "S256, read offline_access", page.Get("code_challenge_method")+", "+page.Get("scope"))

	for query, problem := range map[string]string{
		"code=c&state=other": "another sign-in", "code=c&iss=other&state=" + attempt.State: "names the issuer", "error=access_denied&state=" + attempt.State: "access_denied",
	} {
		_, err := flow.Finish(t.Context(), &attempt, mustParse(t, "?"+query).Query())
		assert.ErrorContains(t, err, problem)
	}
	grant, err := flow.Finish(t.Context(), &attempt, url.Values{"code": {"c"}, "state": {attempt.State}})
	form := formOf(t, grant, err)
	assert.Equal(t, page.Get("code_challenge"), oauth2.S256ChallengeFromVerifier(form.Get("code_verifier")))
	assert.Equal(t, []string{"authorization_code", redirect}, []string{form.Get("grant_type"), form.Get("redirect_uri")})

	grant, err = flow.Refresh(t.Context(), grant)
	assert.Equal(t, url.Values{"grant_type": {"refresh_token"}, "refresh_token": {"again"}, "client_id": {"by hand"}, "resource": {issuer.Resource}}, formOf(t, grant, err))
}

func TestClientCredentialsNeedNoPKCE(t *testing.T) {
	issuer := discover(t, "")
	grant, err := flow.SignInAsClient(t.Context(), issuer, Identity{ID: "robot", Secret: "secret"}, issuer.Scopes)
	assert.Equal(t, url.Values{"grant_type": {"client_credentials"}, "scope": {"read"}, "resource": {issuer.Resource}}, formOf(t, grant, err))
}

func FuzzChallengeIn(f *testing.F) {
	f.Add(`Basic realm="a", Bearer error="insufficient_scope", scope="a b a", resource_metadata="https://a/b"`)
	f.Fuzz(func(t *testing.T, header string) {
		scopes := ChallengeIn(http.Header{"Www-Authenticate": {header}}).Scopes
		assert.Equal(t, scopes, Union(strings.Fields(strings.Join(scopes, " "))))
	})
}

func TestOfflineAccessComesWithAPromptForConsent(t *testing.T) {
	const pkce, offline = `, "code_challenge_methods_supported": ["S256"]`, `, "scopes_supported": ["offline_access"]`
	for metadata, want := range map[string]string{pkce + offline: "consent", pkce: "", offline: ""} {
		issuer := discover(t, metadata)
		assert.Equal(t, want, mustParse(t, issuer.Begin(Client{}, redirect, issuer.Scopes).Page).Query().Get("prompt"), metadata)
	}
}

func TestIssuerThatLacksAnEndpointFailsAtOnce(t *testing.T) {
	_, err := flow.Discover(t.Context(), mustParse(t, serve(t, site("$/mcp", `, "token_endpoint": ""`))+"/mcp"), Challenge{}, "")
	assert.ErrorContains(t, err, "no token endpoint")
	_, err = flow.ClientAt(t.Context(), discover(t, `, "authorization_endpoint": ""`), Identity{ID: "by hand"}, redirect, nil)
	assert.ErrorContains(t, err, "no page")
}

func TestClientThatMustUseTheHeaderSignsIn(t *testing.T) {
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if _, secret, _ := r.BasicAuth(); secret != "secret" || r.FormValue("client_secret") != "" {
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = w.Write([]byte(`{"error": "invalid_client"}`))
			return
		}
		_, _ = w.Write([]byte(`{"access_token": "granted"}`))
	}))
	t.Cleanup(endpoint.Close)
	issuer := discover(t, `, "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"]`)
	issuer.TokenEndpoint = endpoint.URL
	grant, err := flow.SignInAsClient(t.Context(), issuer, Identity{ID: "robot", Secret: "secret"}, nil)
	require.NoError(t, err)
	assert.Equal(t, oauth2.AuthStyleInHeader, grant.AuthStyle)
	_, err = flow.SignInAsClient(t.Context(), issuer, Identity{ID: "robot", Secret: "wrong"}, nil)
	assert.ErrorContains(t, err, "invalid_client")
}
