package oauthflow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/weft-mcp/weft/internal/loopback"
)

const (
	maxMetadata  = 1 << 20
	maxRedirects = 10
	wellKnown    = "/.well-known/oauth-protected-resource"
)

// Issuer is the authorization server of one MCP server.
type Issuer struct {
	oauthex.AuthServerMeta
	// Resource names the MCP server in requests for a token.
	Resource string
	// Scopes are those that the MCP server suggests.
	Scopes []string
	// isGuessed says that it has no metadata, so that its endpoints are the defaults of revision 2025-03-26.
	isGuessed bool
}

// OtherIssuerError says that a server names only other issuers than the one that its caller trusts.
type OtherIssuerError struct{ Named string }

func (e OtherIssuerError) Error() string {
	return fmt.Sprintf("the server names the issuer at %.200q", e.Named)
}

// SameIssuer compares the names of two issuers.
func SameIssuer(a, b string) bool { return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/") }

// Discover finds the issuer of the MCP server at an address. Trusted, unless it is empty, is the only one that it may be.
func (f *Flow) Discover(ctx context.Context, server *url.URL, challenge Challenge, trusted string) (*Issuer, error) {
	resource, unusable := f.resourceMetadata(ctx, server, challenge.MetadataURL)
	if resource == nil {
		// A server of revision 2025-03-26 has no such metadata, and is its own issuer.
		resource = &oauthex.ProtectedResourceMetadata{
			Resource: originOf(server) + server.EscapedPath(), AuthorizationServers: []string{cmp.Or(trusted, originOf(server))},
		}
	}
	at := slices.IndexFunc(resource.AuthorizationServers, func(name string) bool { return trusted == "" || SameIssuer(name, trusted) })
	if at < 0 {
		return nil, OtherIssuerError{resource.AuthorizationServers[0]}
	}
	name := resource.AuthorizationServers[at]
	issuer := &Issuer{Resource: resource.Resource, Scopes: challenge.Scopes}
	if len(issuer.Scopes) == 0 {
		issuer.Scopes = Union(resource.ScopesSupported)
	}
	switch metadata, err := auth.GetAuthServerMetadata(ctx, name, f.http); {
	case metadata != nil && metadata.TokenEndpoint == "":
		return nil, fmt.Errorf("the metadata of the issuer %.200q names no token endpoint", name)
	case metadata != nil:
		issuer.AuthServerMeta = *metadata
	case unusable != nil:
		return nil, unusable
	case err != nil:
		return nil, fmt.Errorf("the metadata of the issuer %.200q cannot be used: %w", name, err)
	default:
		base := strings.TrimSuffix(name, "/")
		issuer.isGuessed, issuer.Issuer = true, name
		issuer.AuthorizationEndpoint, issuer.TokenEndpoint, issuer.RegistrationEndpoint = base+"/authorize", base+"/token", base+"/register"
	}
	return issuer, nil
}

// resourceMetadata returns the first document that is about the server, and names an issuer.
// If there is none, the error is about one that exists or was announced.
func (f *Flow) resourceMetadata(ctx context.Context, server *url.URL, announced string) (*oauthex.ProtectedResourceMetadata, error) {
	own := url.URL{Path: wellKnown + strings.TrimSuffix(server.Path, "/"), RawQuery: server.RawQuery}
	var unusable error
	for _, address := range slices.Compact([]string{announced, originOf(server) + own.RequestURI(), originOf(server) + wellKnown}) {
		if address == "" {
			continue
		}
		switch document, err := f.fetchResource(ctx, server, address); {
		case err != nil && address == announced:
			unusable = fmt.Errorf("the metadata that the server announces cannot be read: %w", err)
		case err != nil:
		case !covers(document.Resource, server):
			unusable = cmp.Or(unusable, fmt.Errorf("the server's metadata is about %.200q, which is another address than the server's", document.Resource))
		case len(document.AuthorizationServers) == 0:
			unusable = cmp.Or(unusable, errors.New("the server's metadata names no authorization server"))
		default:
			return document, nil
		}
	}
	return nil, unusable
}

// covers reports whether a token for a resource is meant for the server: the origin is the same, and the path is the server's or above it.
// Go-sdk wants the very same text, which few servers give for an address with a query or a last slash.
func covers(resource string, server *url.URL) bool {
	named, err := url.Parse(resource)
	return err == nil && originOf(named) == originOf(server) && strings.HasPrefix(server.Path+"/", strings.TrimSuffix(named.Path, "/")+"/")
}

func (f *Flow) fetchResource(ctx context.Context, server *url.URL, address string) (*oauthex.ProtectedResourceMetadata, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, errors.New("its address is no URL")
	}
	client := *f.http
	client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects {
			return errors.New("it redirects too often")
		}
		return checkPlace(next.URL, server)
	}
	if err := checkPlace(request.URL, server); err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return nil, withURL.Err // The query may hold a secret.
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("its status is %d", response.StatusCode)
	}
	var document oauthex.ProtectedResourceMetadata
	if json.NewDecoder(io.LimitReader(response.Body, maxMetadata)).Decode(&document) != nil || document.Resource == "" {
		return nil, errors.New(`it is no JSON object with a "resource"`)
	}
	return &document, nil
}

// checkPlace keeps a server from pointing at a host that only its client can reach, or that anyone on the way can imitate.
func checkPlace(address, server *url.URL) error {
	ip, err := netip.ParseAddr(address.Hostname())
	isLocal := loopback.Host(address.Hostname())
	isPublic := !isLocal && (err != nil || ip.IsGlobalUnicast() && !ip.IsPrivate())
	if originOf(address) == originOf(server) || isLocal && loopback.Host(server.Hostname()) || isPublic && address.Scheme == "https" {
		return nil
	}
	return fmt.Errorf("%.200q is neither the server's own origin nor a public one with HTTPS", originOf(address))
}
