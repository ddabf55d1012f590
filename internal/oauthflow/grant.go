package oauthflow

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// Grant is a token, and all that it takes to refresh it.
type Grant struct {
	Client
	TokenURL string `json:"token_url"`
	Resource string `json:"resource,omitempty"`
	// Scopes are those that were asked for.
	Scopes []string      `json:"scopes,omitempty"`
	Token  *oauth2.Token `json:"token"`
}

// Attempt is a sign-in that waits for its person. It holds secrets.
type Attempt struct {
	// Page is the address that the person opens. The browser comes back to Redirect, with State in its query.
	Page     string `json:"page"`
	Redirect string `json:"redirect"`
	State    string `json:"state"`
	Verifier string `json:"verifier"`
	Issuer   string `json:"issuer"`
	// NamesIssuer says that the issuer has promised to name itself in that query.
	NamesIssuer bool `json:"names_issuer,omitempty"`
	// Wanted lacks only its token.
	Wanted Grant `json:"wanted"`
}

// Begin starts a sign-in, always with PKCE's S256.
func (i *Issuer) Begin(client Client, redirect string, scopes []string) *Attempt {
	a := &Attempt{
		Redirect: redirect, State: rand.Text(), Verifier: oauth2.GenerateVerifier(),
		Issuer: i.Issuer, NamesIssuer: i.AuthorizationResponseIssParameterSupported,
		Wanted: Grant{Client: client, TokenURL: i.TokenEndpoint, Resource: i.Resource, Scopes: scopes},
	}
	scopes = i.withOfflineAccess(scopes)
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(a.Verifier), oauth2.SetAuthURLParam("resource", i.Resource)}
	// OpenID Connect ignores that scope without this prompt. Entra, which does not name PKCE,
	// needs none, and with one it turns away each person for whom an administrator has consented.
	if slices.Contains(scopes, offlineAccess) && len(i.CodeChallengeMethodsSupported) > 0 {
		options = append(options, oauth2.SetAuthURLParam("prompt", "consent"))
	}
	page := oauth2.Config{ClientID: client.ClientID, RedirectURL: redirect, Scopes: scopes, Endpoint: oauth2.Endpoint{AuthURL: i.AuthorizationEndpoint}}
	a.Page = page.AuthCodeURL(a.State, options...)
	return a
}

// offlineAccess is the scope that asks for a refresh token.
const offlineAccess = "offline_access"

func (i *Issuer) withOfflineAccess(scopes []string) []string {
	if slices.Contains(i.ScopesSupported, offlineAccess) {
		return Union(scopes, []string{offlineAccess})
	}
	return scopes
}

// Finish takes the query with which the browser came back, and gets the token.
func (f *Flow) Finish(ctx context.Context, a *Attempt, answer url.Values) (*Grant, error) {
	switch named := answer.Get("iss"); {
	case answer.Get("state") != a.State:
		return nil, errors.New("the answer belongs to another sign-in")
	case named != a.Issuer && (named != "" || a.NamesIssuer):
		return nil, fmt.Errorf("the answer names the issuer %.200q, but the sign-in began at %.200q", named, a.Issuer)
	case answer.Get("code") == "":
		return nil, &Refusal{answer.Get("error"), fmt.Sprintf("%.40q %.200q", answer.Get("error"), answer.Get("error_description"))}
	}
	return f.token(ctx, a.Wanted, nil, url.Values{
		"grant_type": {"authorization_code"}, "code": {answer.Get("code")}, "code_verifier": {a.Verifier}, "redirect_uri": {a.Redirect},
	})
}

// SignInAsClient gets a token with the client credentials grant.
func (f *Flow) SignInAsClient(ctx context.Context, issuer *Issuer, own Identity, scopes []string) (*Grant, error) {
	wanted := Grant{Client: issuer.client(own.ID, own.Secret), TokenURL: issuer.TokenEndpoint, Resource: issuer.Resource, Scopes: scopes}
	return f.token(ctx, wanted, scopes, url.Values{})
}

// Refresh returns the grant with a new token. The old refresh token may be used up even if it fails.
func (f *Flow) Refresh(ctx context.Context, old *Grant) (*Grant, error) {
	if old.Token.RefreshToken == "" {
		return nil, errors.New("there is no refresh token")
	}
	return f.token(ctx, *old, nil, url.Values{"grant_type": {"refresh_token"}, "refresh_token": {old.Token.RefreshToken}})
}

// token makes every request through package clientcredentials, since only that can add the resource to a refresh, as MCP wants.
func (f *Flow) token(ctx context.Context, grant Grant, scopes []string, params url.Values) (*Grant, error) {
	if grant.Resource != "" {
		params.Set("resource", grant.Resource)
	}
	request := clientcredentials.Config{
		ClientID: grant.ClientID, ClientSecret: grant.ClientSecret, TokenURL: grant.TokenURL, AuthStyle: grant.AuthStyle, Scopes: scopes, EndpointParams: params,
	}
	var err error
	grant.Token, err = request.Token(f.forTokens(ctx))
	answer, isRefused := errors.AsType[*oauth2.RetrieveError](err)
	if isRefused && answer.ErrorCode == "invalid_client" && grant.ClientSecret != "" && grant.AuthStyle == oauth2.AuthStyleInParams {
		// An issuer may list both ways to send a secret, and hold each client to the one that it was registered with.
		grant.AuthStyle = oauth2.AuthStyleInHeader
		return f.token(ctx, grant, scopes, params)
	}
	if err != nil {
		return nil, withoutBody(err)
	}
	return &grant, nil
}
