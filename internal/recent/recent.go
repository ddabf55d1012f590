// Package recent makes caches that drop their least recently used entry when they are full.
// Sizes are constants, so a size below 1 is a bug, and panics.
package recent

import (
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// New returns a cache that its owner must guard.
func New[K comparable, V any](size int) *simplelru.LRU[K, V] {
	return must(simplelru.NewLRU[K, V](size, nil))
}

// NewLocked returns a cache that is safe for concurrent use.
func NewLocked[K comparable, V any](size int) *lru.Cache[K, V] { return must(lru.New[K, V](size)) }

func must[Cache any](cache Cache, err error) Cache {
	if err != nil {
		panic(err)
	}
	return cache
}
