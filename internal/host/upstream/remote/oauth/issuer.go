package oauth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/weft-mcp/weft/internal/loopback"
	"github.com/weft-mcp/weft/internal/oauthflow"
	"github.com/weft-mcp/weft/internal/userfile"
	"github.com/weft-mcp/weft/protocol"
)

// A server's metadata says where to get a token, so whoever controls the server could have the client's
// secret sent anywhere. This file lets it go only to the issuer and the token endpoint that the operator
// has named, or else to the token endpoint that got it first.

// pin is the token endpoint that got a client's secret first. It stays on disk.
type pin struct {
	Format   int    `json:"v"`
	TokenURL string `json:"token_url"`
	// Issuer is the one that the operator had named then, if any.
	Issuer string `json:"issuer,omitempty"`
}

// pinFile stays the same when the entry is renamed, or gets a new secret.
func (a *Account) pinFile() userfile.File {
	server, _, _ := strings.Cut(a.URL, "?")
	return userfile.File{Folder: "tokens", Name: "issuer-" + protocol.Digest([]byte(server+" "+a.ClientID)) + ".json"}
}

// pinned returns the one token endpoint that may get the secret, or "" if none has got it yet.
func (a *Account) pinned() (string, error) {
	data, err := a.pinFile().Read()
	if err != nil {
		return "", err
	}
	var first pin
	if data == nil {
		// A sign-in that is older than pins has sent the secret too.
		if stored, _ := a.load(); stored != nil && stored.ClientID == a.ClientID {
			first.TokenURL = stored.TokenURL
		}
	} else if json.Unmarshal(data, &first) != nil || first.Format != formatVersion || first.TokenURL == "" {
		path, _ := a.pinFile().Path() // It has just been read.
		return "", fmt.Errorf("%s is damaged, or from another version", path)
	}
	if a.Issuer != "" && !oauthflow.SameIssuer(a.Issuer, first.Issuer) {
		return "", nil // The operator has named another issuer since.
	}
	return first.TokenURL, nil
}

// checkEndpoint fails for a token endpoint other than the named or the pinned one.
func (a *Account) checkEndpoint(endpoint string) error {
	wanted := a.TokenURL
	if wanted == "" && a.ClientSecret != "" {
		var err error
		wanted, err = a.pinned()
		if err != nil {
			return wrongIssuerf(`it is not known where the client's secret may go (%v); set "token_url" in the entry's "oauth"`, err)
		}
		if wanted == "" && a.Issuer == "" && isInClear(a.URL) {
			return wrongIssuerf(`the server has no HTTPS, so anyone on the way could have named the token endpoint %.200q, and no secret was sent; `+
				`set "issuer" or "token_url" in the entry's "oauth"`, endpoint)
		}
	}
	if wanted != "" && normalized(wanted) != normalized(endpoint) {
		return wrongIssuerf(`the server names the token endpoint %.200q, but this client belongs to %.200q, so no secret was sent; `+
			`if the new one is its issuer's, set "token_url" to it in the entry's "oauth"`, endpoint, wanted)
	}
	return nil
}

// isInClear reports whether requests to an address leave this machine with no TLS.
func isInClear(address string) bool {
	parsed, err := url.Parse(address)
	return err != nil || parsed.Scheme != "https" && !loopback.Host(parsed.Hostname())
}

// pinEndpoint is checkEndpoint for one that is about to get the secret.
func (a *Account) pinEndpoint(ctx context.Context, endpoint string) error {
	if err := a.checkEndpoint(endpoint); err != nil || a.ClientSecret == "" || a.TokenURL != "" {
		return err
	}
	data := protocol.Marshal(pin{Format: formatVersion, TokenURL: endpoint, Issuer: a.Issuer})
	if stored, _ := a.pinFile().Read(); bytes.Equal(stored, data) {
		return nil
	}
	err := withLock(ctx, a.pinFile(), func() error {
		if err := a.checkEndpoint(endpoint); err != nil { // Another worker may have been first.
			return err
		}
		return a.pinFile().Write(data)
	})
	switch _, isWrong := errors.AsType[wrongIssuer](err); {
	case err == nil || isWrong:
		return err
	case a.Issuer != "":
		return nil // The named issuer vouches for its endpoint.
	}
	return wrongIssuerf(`it cannot be recorded where the client's secret goes (%v), so it was not sent; set "issuer" or "token_url" in the entry's "oauth"`, err)
}

// wrongIssuer is the refusal to deal with an authorization server. Its text says what the operator can do.
type wrongIssuer struct{ error }

func wrongIssuerf(format string, args ...any) error { return wrongIssuer{fmt.Errorf(format, args...)} }

// normalized spells an address as a request does.
func normalized(address string) string {
	if parsed, err := url.Parse(address); err == nil {
		return parsed.String()
	}
	return address
}

// discover finds the server's issuer. It fails for one that may not get the secret, before a person is sent to its page.
func (a *Account) discover(ctx context.Context, server *url.URL, challenge oauthflow.Challenge) (*oauthflow.Issuer, error) {
	issuer, err := flow.Discover(ctx, server, challenge, a.Issuer)
	if _, isOther := errors.AsType[oauthflow.OtherIssuerError](err); isOther {
		return nil, wrongIssuerf(`%v, but the entry names %.200q, so no secret was sent; `+
			`if the server has moved there, change "issuer" and the client in the entry's "oauth"`, err, a.Issuer)
	}
	if err != nil {
		return nil, err
	}
	return issuer, a.checkEndpoint(issuer.TokenEndpoint)
}
