package edge

import (
	"context"
	"sync"
	"time"

	"github.com/weft-mcp/weft/policy"
)

// Policy returns the rules in force.
func (e *Edge) Policy() *policy.Policy { return e.rules.Current() }

// Authenticate returns the owner of a bearer token, which may be empty. A long-lived
// connection may keep the identity: Handle applies the rules as they are at each message.
func (e *Edge) Authenticate(ctx context.Context, token string) (*policy.Identity, error) {
	return e.Policy().Authenticate(ctx, token)
}

// WhileValid returns a context for a long-lived connection. It ends, with the cause
// policy.ErrRevoked or policy.ErrExpired, when the identity no longer holds. Release must follow.
func (e *Edge) WhileValid(ctx context.Context, identity *policy.Identity) (_ context.Context, release func()) {
	ctx, end := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for {
			rules := e.Policy()
			if _, err := rules.Renew(identity); err != nil {
				end(err)
				return
			}
			select {
			case <-rules.Replaced():
			case <-nextCheck(identity):
			case <-ctx.Done():
				return
			}
		}
	})
	return ctx, func() {
		end(nil)
		watcher.Wait()
	}
}

// nextCheck fires when a token expires, and before that now and then, since its issuer may withdraw the key.
func nextCheck(identity *policy.Identity) <-chan time.Time {
	if identity.Expires.IsZero() {
		return nil
	}
	return time.After(min(time.Until(identity.Expires), idleInterval))
}
