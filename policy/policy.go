// Package policy knows who is calling, and what they may see and do.
package policy

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/weft-mcp/weft/bus"
)

// Identity is a verified caller. It is immutable. One that is put together from a
// call that the fabric has admitted needs User, Roles, Scopes and Expires, and Renew adds the rest.
type Identity struct {
	User   string
	Roles  []string
	Scopes []string
	// Admin says that one of the roles has "admin: true".
	Admin bool
	// Expires is when the token ends, or zero.
	Expires time.Time

	policy *Policy // the version that Admin and rights come from
	rights *Rights
	key    *tokenHash
	token  *accessToken
}

// Rights returns what the identity's roles allow. The identity must come from Authenticate or Renew.
func (i *Identity) Rights() *Rights { return i.rights }

// Errors of Authenticate and Renew. An error that is none of the last two asks for another token.
var (
	ErrNoToken  = errors.New(`this endpoint needs the header "Authorization: Bearer <token>"`)
	ErrBadToken = errors.New("the bearer token is not valid")
	ErrRevoked  = errors.New("the bearer token was revoked")
	ErrExpired  = errors.New("the bearer token has expired")

	ErrScope      = errors.New("the bearer token lacks a scope that this endpoint needs")
	ErrIssuerDown = errors.New("the edge cannot reach the token's issuer to check it; try again shortly")
)

// Device is an account on the embedded MQTT broker.
type Device struct{ ID, Password string }

// tokenHash indexes tokens, so that the time of a lookup says nothing about one.
type tokenHash = [sha256.Size]byte

// Policy is one version of the operator's rules. It is immutable.
type Policy struct {
	// Version grows with each reload.
	Version uint64

	requiresAuth  bool
	anonymous     *Identity
	keys          map[tokenHash]*Identity
	keyUsers      map[string]bool
	oauth         *OAuth
	guardsDevices bool
	devices       map[string]Device
	roles         map[string]*role // nil if the file has no such section
	views         map[string]*View
	limits        Limits

	rights   *lru.Cache[string, *Rights]
	replaced chan struct{}
}

func newPolicy() *Policy {
	return &Policy{
		keys: map[tokenHash]*Identity{}, keyUsers: map[string]bool{}, devices: map[string]Device{},
		rights: newCache[string, *Rights](1024), replaced: make(chan struct{}),
	}
}

func newCache[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // It fails only for a size below 1.
	return cache
}

// Replaced is closed when there is a newer version.
func (p *Policy) Replaced() <-chan struct{} { return p.replaced }

// RequiresAuth reports whether clients must present a token.
func (p *Policy) RequiresAuth() bool { return p.requiresAuth }

// GuardsDevices reports whether the file has auth.devices. If so, no other device may connect, even if the list is empty.
func (p *Policy) GuardsDevices() bool { return p.guardsDevices }

// Devices returns the accounts of auth.devices, sorted by id.
func (p *Policy) Devices() []Device {
	return slices.SortedFunc(maps.Values(p.devices), func(a, b Device) int { return strings.Compare(a.ID, b.ID) })
}

// Device returns the account with that id.
func (p *Policy) Device(id string) (Device, bool) {
	device, ok := p.devices[id]
	return device, ok
}

// View returns the view of that name, or nil.
func (p *Policy) View(name string) *View { return p.views[name] }

// Views returns the views, sorted by name.
func (p *Policy) Views() []*View {
	return slices.SortedFunc(maps.Values(p.views), func(a, b *View) int { return strings.Compare(a.Name, b.Name) })
}

// OAuth returns the settings of auth.oidc, or nil.
func (p *Policy) OAuth() *OAuth { return p.oauth }

// Authenticate returns the owner of a bearer token, which may be empty.
func (p *Policy) Authenticate(ctx context.Context, token string) (*Identity, error) {
	if !p.requiresAuth {
		return p.anonymous, nil
	}
	if token == "" {
		return nil, ErrNoToken
	}
	hash := sha256.Sum256([]byte(token))
	if identity := p.keys[hash]; identity != nil {
		return identity, nil
	}
	if p.oauth == nil || strings.Count(token, ".") != 2 {
		return nil, ErrBadToken
	}
	return p.authenticateOAuth(ctx, hash, token)
}

// Renew returns the identity as it stands now, under this version of the rules, or
// why it no longer holds. It does no I/O, and next to nothing while nothing has changed.
func (p *Policy) Renew(identity *Identity) (renewed *Identity, err error) {
	switch {
	case !identity.Expires.IsZero() && !time.Now().Before(identity.Expires):
		return nil, ErrExpired
	case identity.token != nil && !identity.token.isTrusted(p.oauth):
		return nil, ErrRevoked
	case identity.policy == p:
		return identity, nil
	case identity.key != nil:
		renewed = p.keys[*identity.key]
	case identity.token != nil:
		renewed, _ = p.identityOf(identity.token)
	case identity.User != bus.Anonymous || !p.requiresAuth:
		renewed = p.resolve(*identity)
	}
	if renewed == nil || renewed.User != identity.User {
		return nil, ErrRevoked
	}
	return renewed, nil
}

// resolve adds what the roles give. While authentication is off, everyone has the role "anonymous", if there is one.
func (p *Policy) resolve(identity Identity) *Identity {
	if identity.User == bus.Anonymous {
		if identity.Roles = nil; p.roles[bus.Anonymous] != nil {
			identity.Roles = []string{bus.Anonymous}
		}
	}
	identity.policy, identity.rights = p, p.rightsOf(identity.Roles)
	identity.Admin = identity.rights.admin
	return &identity
}
