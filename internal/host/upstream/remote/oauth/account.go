package oauth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/oauth2"

	"github.com/weft-mcp/weft/internal/filewatch"
	"github.com/weft-mcp/weft/internal/oauthflow"
	"github.com/weft-mcp/weft/internal/redact"
)

const (
	// maxRemembered is how many tokens are kept for redaction. One that has been replaced may still be valid.
	maxRemembered  = 8
	minTokenLength = 8
)

var flow = oauthflow.New(http.DefaultTransport)

// Account holds the worker's token for one server. It implements remote.Authorizer.
type Account struct {
	Name, URL string
	// ClientID and ClientSecret name a client that is registered already. With both, and no sign-in, it signs in as itself.
	ClientID, ClientSecret string
	// MetadataURL is the address of a client id metadata document, for an issuer that takes those.
	MetadataURL string
	// Issuer and TokenURL, if set, are the only ones that a sign-in may use.
	Issuer, TokenURL string
	// Scopes, if set, replace those that the server suggests.
	Scopes []string
	// RedirectURI, if set, is the one that the client was registered with.
	RedirectURI string
	// CallbackPort is where a sign-in's browser comes back to, or 0 for any port.
	CallbackPort int

	mu    sync.Mutex
	token *oauth2.Token
	// asked are the scopes that token was asked for.
	asked []string
	// watcher follows the stored sign-in, since another user may sign in, or this one out.
	watcher *filewatch.Watcher[string]
	// remembered are the latest tokens, the newest first. Secrets has the same, for readers that must not wait for a renewal.
	remembered []string
	secrets    atomic.Pointer[redact.Secrets]
}

// Tokens implements remote.Authorizer.
func (a *Account) Tokens() *redact.Secrets { return a.secrets.Load() }

func (a *Account) useLocked(granted *oauthflow.Grant) {
	a.token, a.asked = granted.Token, granted.Scopes
	for _, secret := range []string{granted.ClientSecret, granted.Token.RefreshToken, granted.Token.AccessToken} {
		if secret != "" {
			a.remembered = slices.Insert(slices.DeleteFunc(a.remembered, func(known string) bool { return known == secret }), 0, secret)
		}
	}
	a.remembered = a.remembered[:min(len(a.remembered), maxRemembered)]
	a.secrets.Store(redact.New(a.remembered, minTokenLength))
}

// Token implements remote.Authorizer. Without a valid token the server answers 401, which leads to Renew.
func (a *Account) Token(context.Context) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.watcher == nil {
		path, _ := a.file().Path() // With no path there is no file.
		a.watcher = filewatch.New("", func() string { return filewatch.Stamp(path) })
	}
	if _, isChanged := a.watcher.Check(); isChanged {
		a.token, a.asked = &oauth2.Token{}, nil
		if stored, _ := a.load(); stored != nil { // Renew reports a file that cannot be read.
			a.useLocked(stored)
		}
	}
	return a.token.AccessToken
}

// Renew implements remote.Authorizer.
func (a *Account) Renew(ctx context.Context, refusal *http.Response, refused string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.token != nil && a.token.AccessToken != refused {
		return nil
	}
	// A refresh that is cut short may have used up the refresh token.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), oauthflow.RequestTimeout)
	defer cancel()
	challenge := oauthflow.ChallengeIn(refusal.Header)
	stored, err := a.load()
	switch {
	case err != nil:
	case stored != nil && supersedes(stored, refused):
		a.useLocked(stored)
		return nil
	case refusal.StatusCode == http.StatusForbidden:
		return a.stepUpLocked(ctx, challenge, stored == nil && a.ClientSecret != "")
	case stored != nil:
		stored, err = a.update(ctx, func() (*oauthflow.Grant, error) { return a.refresh(ctx, refused) })
		if stored != nil { // A new token is of use even if it could not be written.
			a.useLocked(stored)
			return nil
		}
	case a.ClientSecret != "":
		return a.signInAsClientLocked(ctx, challenge)
	default:
		return fmt.Errorf(`it needs a sign-in; run: worker login %s, or give the entry "headers" or client credentials in "oauth"`, a.Name)
	}
	return RefreshError{Cause: err.Error(), name: a.Name}
}

// RefreshError is the failure to renew a stored sign-in.
type RefreshError struct {
	// Cause holds no secret.
	Cause string
	name  string
}

func (e RefreshError) Error() string {
	return fmt.Sprintf("its sign-in cannot be refreshed (%s); run: worker login %s", e.Cause, e.name)
}

// supersedes reports whether a stored grant is newer than the refused token, as after a sign-in or another worker's refresh.
func supersedes(stored *oauthflow.Grant, refused string) bool {
	return stored.Token.AccessToken != refused && stored.Token.Valid()
}

// refresh reads the grant again, since another worker may have refreshed it while this one waited for the lock.
func (a *Account) refresh(ctx context.Context, refused string) (*oauthflow.Grant, error) {
	stored, err := a.load()
	switch {
	case err != nil:
		return nil, err
	case stored == nil:
		return nil, errors.New("it has been removed")
	case supersedes(stored, refused):
		return stored, nil
	}
	return flow.Refresh(ctx, stored)
}

func (a *Account) identity() oauthflow.Identity {
	return oauthflow.Identity{ID: a.ClientID, Secret: a.ClientSecret, MetadataURL: a.MetadataURL}
}

func (a *Account) signInAsClientLocked(ctx context.Context, challenge oauthflow.Challenge) error {
	granted, err := a.grantToClient(ctx, challenge, a.asked)
	if err == nil {
		a.useLocked(granted)
	}
	if _, isWrong := errors.AsType[wrongIssuer](err); err == nil || isWrong {
		return err
	}
	return fmt.Errorf(`the client credentials in "oauth" do not work (%w); correct them, or run: worker login %s`, err, a.Name)
}

func (a *Account) grantToClient(ctx context.Context, challenge oauthflow.Challenge, earlier []string) (*oauthflow.Grant, error) {
	server, err := url.Parse(a.URL)
	if err != nil {
		return nil, errors.New("its URL names no one resource")
	}
	issuer, err := a.discover(ctx, server, challenge)
	if err != nil {
		return nil, err
	}
	if err := a.pinEndpoint(ctx, issuer.TokenEndpoint); err != nil {
		return nil, err
	}
	return flow.SignInAsClient(ctx, issuer, a.identity(), a.scopesAt(issuer, earlier))
}
