package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/host/peer"
	"github.com/weft-mcp/weft/host/pool"
	"github.com/weft-mcp/weft/host/remote"
	"github.com/weft-mcp/weft/host/remote/oauth"
	"github.com/weft-mcp/weft/host/servers/config"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

// accountOf returns the operator's standing with the server, which all users share.
func accountOf(e *config.Entry) *oauth.Account {
	return &oauth.Account{
		Name: e.Service, URL: e.For(bus.Anonymous).URL,
		ClientID: e.OAuth.ClientID, ClientSecret: e.OAuth.ClientSecret, Scopes: e.OAuth.Scopes, CallbackPort: e.OAuth.CallbackPort,
	}
}

func remoteOf(e *config.Entry, redact func(string) string) *remote.Server {
	address, _ := url.Parse(e.URL) // Entry.Check has seen to that.
	transport := map[string]remote.Transport{config.HTTP: remote.Streamable, config.SSE: remote.SSE}[e.Type]
	return &remote.Server{Name: e.Service, URL: address, Transport: transport, Headers: e.Headers, Redact: redact}
}

func (s *server) remoteDialer() func(string, peer.Options) (pool.Link, error) {
	account := accountOf(s.entry)
	return func(user string, options peer.Options) (pool.Link, error) {
		server := remoteOf(s.entry.For(user), s.redact)
		server.Authorizer = account
		return remote.Dial(server, options), nil
	}
}

// Find returns the entry of a file that has this key or service name.
func Find(path, name string) (*config.Entry, error) {
	items, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, item := range items {
		if item.Key == name || item.Service == name {
			return item.Entry, item.Err
		}
		names = append(names, item.Service)
	}
	return nil, fmt.Errorf("%s has no enabled server %q; it has %v", path, name, names)
}

// Login has the operator sign in to an entry's server, and writes instructions to out.
func Login(ctx context.Context, entry *config.Entry, out io.Writer) error {
	if entry.URL == "" {
		return fmt.Errorf(`%s has a command, and only a server with a "url" takes a sign-in`, entry.Service)
	}
	server := remoteOf(entry.For(bus.Anonymous), entry.Secrets().Redactor())
	hello := protocol.NewRequest([]byte("1"), protocol.MethodInitialize, protocol.Marshal(map[string]any{
		"protocolVersion": protocol.Legacy.Newest(), "capabilities": struct{}{}, "clientInfo": version.Implementation,
	}))
	header := http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	// The 401 says where to sign in. An HTTP+SSE server may give it only for a GET.
	refusal := &http.Response{StatusCode: http.StatusUnauthorized, Body: http.NoBody}
	for _, probe := range []struct {
		method string
		body   []byte
	}{{http.MethodPost, hello.Append(nil)}, {http.MethodGet, nil}} {
		response, err := server.Do(ctx, probe.method, server.URL.String(), header, probe.body)
		if err != nil {
			return errors.New(server.Redact(err.Error()))
		}
		if _ = response.Body.Close(); response.StatusCode == http.StatusUnauthorized {
			refusal.Header = response.Header
			break
		}
	}
	// With no 401, as from a server that asks only for some tools, its well-known metadata says.
	refusal.Request = &http.Request{URL: server.URL}
	return accountOf(entry).Login(ctx, refusal, out)
}
