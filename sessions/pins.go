package sessions

import (
	"context"
	"errors"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/protocol"
)

const topicPin = "pin"

// Pins keep each isolated caller on the instance that holds its state, whichever edge it uses.
type Pins struct {
	kv    *bus.Store
	edges *bus.Edges
	cache *lru.Cache[pinKey, string]
}

type pinKey struct {
	Service string `json:"service"`
	bus.Audience
}

type pinRecord struct {
	Format   int    `json:"v"`
	Instance string `json:"instance"`
}

// OpenPins returns the fabric's pins.
func OpenPins(ctx context.Context, conn *bus.Conn, edges *bus.Edges) (*Pins, error) {
	kv, err := conn.Store("pins", maxIdle)
	if err != nil {
		return nil, err
	}
	p := &Pins{kv: kv, edges: edges, cache: recent.NewLocked[pinKey, string](cacheSize)}
	edges.On(topicPin, func(moved []byte, done func()) {
		var key pinKey
		if json.Unmarshal(moved, &key) == nil {
			p.cache.Remove(key)
		}
		done()
	})
	return p, kv.Open(ctx)
}

// Resolve returns the owner's instance of a service. If it has none that is
// usable, it pins the owner to candidate, unless that is empty.
func (p *Pins) Resolve(ctx context.Context, service string, owner bus.Audience, usable func(instance string) bool, candidate string) (string, error) {
	key := pinKey{service, owner}
	if instance, ok := p.cache.Get(key); ok && usable(instance) {
		return instance, nil
	}
	encodedKey := protocol.Marshal(key)
	storeKey := service + "." + protocol.Digest(encodedKey)
	for range maxAttempts {
		entry, err := p.kv.Read(ctx, storeKey)
		if err != nil && !errors.Is(err, bus.ErrNotFound) {
			return "", err
		}
		var pin pinRecord
		if json.Unmarshal(entry.Value, &pin) == nil && usable(pin.Instance) {
			p.cache.Add(key, pin.Instance)
			return pin.Instance, nil
		}
		if candidate == "" {
			return "", nil
		}
		_, err = p.kv.Write(ctx, storeKey, protocol.Marshal(pinRecord{formatVersion, candidate}), entry.Revision)
		if err == nil {
			p.edges.Announce(topicPin, encodedKey)
			p.cache.Add(key, candidate)
			return candidate, nil
		}
		if !errors.Is(err, bus.ErrConflict) {
			return "", err
		}
	}
	return "", bus.ErrConflict
}
