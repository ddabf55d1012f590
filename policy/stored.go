package policy

import (
	"slices"

	"github.com/weft-mcp/weft/bus"
)

// HasKey reports whether the identity comes from a key of the config.
func (i *Identity) HasKey() bool { return i.key != nil }

// Restore returns the identity for work that a caller left behind, and whose token is not kept.
// It outlasts that token's expiry. For a key's user it has only the roles that their keys still give.
func (p *Policy) Restore(caller *bus.Caller, hadKey bool) (*Identity, error) {
	roles := caller.Roles
	if hadKey {
		if !p.keyUsers[caller.User] {
			return nil, ErrRevoked
		}
		roles = nil
		for _, key := range p.keys {
			for _, role := range key.Roles {
				if key.User == caller.User && slices.Contains(caller.Roles, role) && !slices.Contains(roles, role) {
					roles = append(roles, role)
				}
			}
		}
	}
	return p.Renew(&Identity{User: caller.User, Roles: roles, Scopes: caller.Scopes})
}
