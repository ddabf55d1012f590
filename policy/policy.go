// Package policy knows who is calling.
package policy

import (
	"crypto/sha256"
	"errors"

	"github.com/weft-mcp/weft/bus"
)

// Identity is a verified caller. It is immutable.
type Identity struct {
	User  string
	Roles []string
}

// Errors of Authenticate.
var (
	ErrNoToken  = errors.New(`this endpoint needs the header "Authorization: Bearer <key>"`)
	ErrBadToken = errors.New("the bearer token is not a known key")
)

var anonymous = &Identity{User: bus.Anonymous}

// Policy is one version of the operator's rules. The zero Policy lets everyone
// in, as one anonymous user.
type Policy struct {
	// keys is indexed by hash, so the time of a lookup says nothing about a key.
	keys map[[sha256.Size]byte]*Identity
}

// RequiresAuth reports whether callers must present a token.
func (p *Policy) RequiresAuth() bool { return len(p.keys) > 0 }

// Authenticate returns the owner of a bearer token, which may be empty.
func (p *Policy) Authenticate(token string) (*Identity, error) {
	if !p.RequiresAuth() {
		return anonymous, nil
	}
	if token == "" {
		return nil, ErrNoToken
	}
	if identity := p.keys[sha256.Sum256([]byte(token))]; identity != nil {
		return identity, nil
	}
	return nil, ErrBadToken
}
