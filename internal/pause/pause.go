// Package pause sleeps with a context.
package pause

import (
	"context"
	"time"
)

// For waits for the duration, and reports whether that passed before ctx ended.
func For(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
