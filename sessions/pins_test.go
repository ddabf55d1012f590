package sessions

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edges"
	"github.com/weft-mcp/weft/internal/embedded"
)

func joinBus(ctx context.Context, t *testing.T) (*bus.Conn, *edges.Group) {
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	server, err := embedded.Start(ctx, embedded.Options{Listen: "127.0.0.1:0", Data: t.TempDir(), Log: log})
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	conn, err := bus.Dial(ctx, bus.Config{URL: server.URL(), Log: log})
	require.NoError(t, err)
	t.Cleanup(conn.NATS.Close)
	peers, err := edges.Join(conn)
	require.NoError(t, err)
	return conn, peers
}

func TestPinInUseOutlivesItsRecord(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	conn, peers := joinBus(ctx, t)
	pins, err := OpenPins(ctx, conn, peers, nil)
	require.NoError(t, err)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { pins.Run(ctx) })

	key := pinKey{"files", bus.Audience{User: "ada"}}
	targets := map[string]*bus.Target{}
	for _, id := range []string{"first", "second", "moved"} {
		targets[id] = conn.NewTarget(bus.Address{Service: key.Service, Instance: id}, true)
	}
	resolve := func(candidate string) string {
		target, err := pins.Resolve(ctx, key.Service, key.Audience, Instances{
			Find: func(id string) *bus.Target { return targets[id] }, Choose: func(bool) *bus.Target { return targets[candidate] },
		})
		require.NoError(t, err)
		return target.Instance
	}
	stored := func() (string, uint64) {
		pin, err := pins.read(ctx, key, pins.bucket.Read)
		assert.NoError(t, err)
		return pin.instance, pin.revision
	}
	require.Equal(t, "first", resolve("first"))
	_, written := stored()

	pins.renew(ctx, key, time.Now())
	_, revision := stored()
	assert.Equal(t, written, revision, "a young pin is not written again")
	pins.renew(ctx, key, time.Now().Add(2*renewAfter))
	_, revision = stored()
	assert.Greater(t, revision, written, "an old one is")

	_, err = pins.bucket.Put(ctx, key.inStore(), nil)
	require.NoError(t, err)
	pin, _ := pins.cache.Peek(key)
	pin.recheckAt.Store(0)
	assert.Equal(t, "first", resolve("second"))
	require.Eventually(t, func() bool { instance, _ := stored(); return instance == "first" }, time.Minute, 10*time.Millisecond,
		"use brings back a pin that the store has lost")

	_, revision = stored()
	require.NoError(t, pins.write(ctx, key, "moved", revision))
	pins.renew(ctx, key, time.Now())
	assert.Equal(t, "moved", resolve("second"), "a move is noticed without its event")
}
