// Package httpmcp is the kind of entry that has a "url": a remote MCP server, over Streamable HTTP or HTTP+SSE.
package httpmcp

import (
	"net/url"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/backend/pool"
	"github.com/weft-mcp/weft/internal/host/servers/config"
	"github.com/weft-mcp/weft/internal/host/servers/kind"
	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/internal/host/upstream/remote"
	"github.com/weft-mcp/weft/internal/host/upstream/remote/oauth"
	"github.com/weft-mcp/weft/internal/redact"
)

const defaultMaxSessions = 1024

// Kind hosts such entries.
var Kind = kind.Kind{
	Matches: func(e *config.Entry) bool { return e.URL != "" },
	New:     newBackend,
	Login:   login,
}

var transports = map[string]remote.Transport{"": remote.Detect, config.HTTP: remote.Streamable, config.SSE: remote.SSE}

func newBackend(setup kind.Setup) host.Backend {
	account := accountOf(setup.Entry)
	dial := func(user string, options peer.Options) (pool.Upstream, error) {
		server := serverFor(setup, user)
		server.Authorizer = account
		return remote.Dial(server, options), nil
	}
	return backend{setup.NewPool(pool.Options{Dial: dial, Remote: true, Isolation: pool.Auto, MaxConns: defaultMaxSessions}), account}
}

type backend struct {
	*pool.Pool
	account *oauth.Account
}

// Tokens tells package servers what to keep from users, beside the entry's own credentials.
func (b backend) Tokens() *redact.Secrets { return b.account.Tokens() }

// accountOf returns the operator's account with the server, which all users share.
func accountOf(e *config.Entry) *oauth.Account {
	return &oauth.Account{
		Name: e.Service, URL: e.For(bus.Anonymous).URL,
		ClientID: e.OAuth.ClientID, ClientSecret: e.OAuth.ClientSecret, Scopes: e.OAuth.Scopes, CallbackPort: e.OAuth.CallbackPort,
		Issuer: e.OAuth.Issuer, TokenURL: e.OAuth.TokenURL, MetadataURL: e.OAuth.MetadataURL, RedirectURI: e.OAuth.RedirectURI,
	}
}

func serverFor(setup kind.Setup, user string) *remote.Server {
	e := setup.Entry.For(user)
	address, _ := url.Parse(e.URL) // Entry.Check has parsed it before.
	return &remote.Server{Name: e.Service, User: user, URL: address, Transport: transports[e.Type], Headers: e.Headers, Secrets: setup.Secrets}
}
