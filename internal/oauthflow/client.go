package oauthflow

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/weft-mcp/weft/internal/loopback"
)

// Identity is what an operator has set up for Weft to be known by. With none of it, Weft registers itself.
type Identity struct {
	// ID and Secret are those of a client that was registered by hand.
	ID, Secret string
	// MetadataURL is where a client id metadata document is published.
	MetadataURL string
}

// Client is Weft as one issuer knows it.
type Client struct {
	ClientID     string           `json:"client_id"`
	ClientSecret string           `json:"client_secret,omitempty"`
	AuthStyle    oauth2.AuthStyle `json:"auth_style"`
}

// These errors say which part of Identity an issuer needs.
var (
	ErrNeedsClientID    = errors.New("it takes only a client that was registered by hand")
	ErrNeedsMetadataURL = errors.New("it knows clients by a client id metadata document, and registers none")
)

// ClientAt returns the client as which a person signs in, and comes back to redirect. It takes the first that the issuer allows:
// one that was registered by hand, one that a metadata document describes, or one that it registers now.
func (f *Flow) ClientAt(ctx context.Context, issuer *Issuer, own Identity, redirect string, scopes []string) (Client, error) {
	methods := issuer.CodeChallengeMethodsSupported
	switch {
	case issuer.AuthorizationEndpoint == "":
		return Client{}, fmt.Errorf("the issuer %.200q has no page on which a person signs in", issuer.Issuer)
	case len(methods) > 0 && !slices.Contains(methods, "S256"):
		return Client{}, fmt.Errorf("the issuer %.200q lacks PKCE with S256, without which a sign-in is not safe", issuer.Issuer)
	case own.ID != "":
		// MCP wants an issuer refused whose metadata does not name PKCE. Entra and Cognito have it and
		// do not say so, and whoever has registered a client by hand has chosen to trust that issuer.
		return issuer.client(own.ID, own.Secret), nil
	case len(methods) == 0 && !issuer.isGuessed:
		return Client{}, fmt.Errorf("the metadata of the issuer %.200q does not name PKCE, so %w", issuer.Issuer, ErrNeedsClientID)
	case issuer.ClientIDMetadataDocumentSupported && own.MetadataURL != "":
		return issuer.client(own.MetadataURL, ""), nil
	case issuer.RegistrationEndpoint != "":
		return f.register(ctx, issuer, redirect, scopes)
	case issuer.ClientIDMetadataDocumentSupported:
		return Client{}, fmt.Errorf("the issuer is %.200q; %w", issuer.Issuer, ErrNeedsMetadataURL)
	}
	return Client{}, fmt.Errorf("the issuer %.200q registers no clients, so %w", issuer.Issuer, ErrNeedsClientID)
}

// Describe returns what Weft says of itself, in a registration or in a client id metadata document.
func Describe(redirect string) *oauthex.ClientRegistrationMetadata {
	kind := "web"
	if address, err := url.Parse(redirect); err == nil && loopback.Host(address.Hostname()) {
		kind = "native"
	}
	return &oauthex.ClientRegistrationMetadata{
		ClientName: "Weft", ApplicationType: kind, RedirectURIs: []string{redirect}, TokenEndpointAuthMethod: "none",
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
	}
}

// register names the scopes first, since some issuers grant a client no others. Some refuse a server's scopes here, and grant them later.
func (f *Flow) register(ctx context.Context, issuer *Issuer, redirect string, scopes []string) (Client, error) {
	described := Describe(redirect)
	described.Scope = strings.Join(issuer.withOfflineAccess(scopes), " ")
	made, err := oauthex.RegisterClient(ctx, issuer.RegistrationEndpoint, described, f.http)
	if err != nil && described.Scope != "" {
		made, err = oauthex.RegisterClient(ctx, issuer.RegistrationEndpoint, Describe(redirect), f.http)
	}
	if err != nil {
		return Client{}, fmt.Errorf("the issuer %.200q does not register Weft (%.200q); perhaps %w", issuer.Issuer, err.Error(), ErrNeedsClientID)
	}
	if made.TokenEndpointAuthMethod == "" {
		return issuer.client(made.ClientID, made.ClientSecret), nil
	}
	return Client{made.ClientID, made.ClientSecret, authStyle(made.ClientSecret, made.TokenEndpointAuthMethod)}, nil
}

func (i *Issuer) client(id, secret string) Client {
	return Client{id, secret, authStyle(secret, i.TokenEndpointAuthMethodsSupported...)}
}

func authStyle(secret string, methods ...string) oauth2.AuthStyle {
	switch {
	case secret == "" || slices.Contains(methods, "client_secret_post"):
		return oauth2.AuthStyleInParams
	case slices.Contains(methods, "client_secret_basic"):
		return oauth2.AuthStyleInHeader
	}
	return oauth2.AuthStyleAutoDetect
}
