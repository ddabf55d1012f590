package oauth

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/weft-mcp/weft/internal/oauthflow"
	"github.com/weft-mcp/weft/internal/userfile"
	"github.com/weft-mcp/weft/protocol"
)

// A server may answer one call with a 403 that names another scope. The worker gets that answer, but a person signs in
// later and in another process. So the worker leaves the scopes in a file, and each later sign-in asks for them too.

type demands struct {
	Format int      `json:"v"`
	Scopes []string `json:"scopes"`
}

func (a *Account) demandsFile() userfile.File {
	file := a.file()
	file.Name = strings.TrimSuffix(file.Name, ".json") + ".scopes"
	return file
}

// demands returns none if the file cannot be read, since the server's next 403 writes it again.
func (a *Account) demands() []string {
	data, _ := a.demandsFile().Read()
	var stored demands
	if json.Unmarshal(data, &stored) != nil || stored.Format != formatVersion {
		return nil
	}
	return stored.Scopes
}

// scopesAt returns the scopes to ask an issuer for. No server can widen those that the operator has set.
func (a *Account) scopesAt(issuer *oauthflow.Issuer, earlier []string) []string {
	if a.Scopes != nil {
		return a.Scopes
	}
	return oauthflow.Union(earlier, issuer.Scopes)
}

// stepUpLocked takes a 403 for want of a scope. It returns nil if there is a better token now.
func (a *Account) stepUpLocked(ctx context.Context, challenge oauthflow.Challenge, isClient bool) error {
	needed := strings.Join(challenge.Scopes, " ")
	switch {
	case needed == "":
		return fmt.Errorf(`the token lacks a scope that the server does not name; set "scopes" in the "oauth" of %s`, a.Name)
	case hasAll(a.asked, challenge.Scopes):
		return fmt.Errorf("it needs the scope %.200q, which Weft has asked for in vain; give the account that right at its issuer, and sign in again", needed)
	case a.Scopes != nil && !hasAll(a.Scopes, challenge.Scopes):
		return fmt.Errorf(`it needs the scope %.200q; add that to "scopes" in the "oauth" of %s, and sign in again`, needed, a.Name)
	case isClient:
		return a.signInAsClientLocked(ctx, challenge)
	}
	err := withLock(ctx, a.demandsFile(), func() error {
		// The newest come before the older demands, since the union is bounded.
		return a.demandsFile().Write(protocol.Marshal(demands{formatVersion, oauthflow.Union(a.asked, challenge.Scopes, a.demands())}))
	})
	if err != nil {
		return fmt.Errorf(`it needs the scope %.200q, which cannot be recorded (%w); set "scopes" in the "oauth" of %s, and sign in again`, needed, err, a.Name)
	}
	return fmt.Errorf("it needs the scope %.200q; run: worker login %s", needed, a.Name)
}

func hasAll(scopes, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(scope string) bool { return !slices.Contains(scopes, scope) })
}
