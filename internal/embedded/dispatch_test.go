package embedded

import (
	"log/slog"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReopenedStoreRunsARequestOnce(t *testing.T) {
	t.Parallel()
	config := &server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: t.TempDir()}
	store := newStore(config, slog.New(slog.DiscardHandler), nil)
	var err error
	store.nats, err = server.NewServer(config)
	require.NoError(t, err)
	store.nats.Start()
	defer store.nats.WaitForShutdown()
	defer store.nats.Shutdown()

	handlers := func() int { return store.nats.SystemAccount().Interest(server.JSApiStreams) }
	before := handlers()
	for range 3 {
		require.NoError(t, store.reopen())
	}
	assert.Equal(t, before, handlers())

	conn, err := nats.Connect("", nats.InProcessServer(store.nats))
	require.NoError(t, err)
	defer conn.Close()
	reply, err := conn.RequestWithContext(t.Context(), server.JSApiStreams, nil)
	require.NoError(t, err)
	assert.NotContains(t, string(reply.Data), `"error"`)
}
