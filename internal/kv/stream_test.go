package kv

import (
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/bus"
)

// JetStream refuses the request while it restarts, and is back by the time that the keeper is asked why.
func TestRequestOutlastsARestartOfTheEmbeddedStore(t *testing.T) {
	dir := t.TempDir()
	ns, err := server.NewServer(&server.Options{ServerName: KeptPrefix + "test", DontListen: true, NoSigs: true})
	require.NoError(t, err)
	ns.Start()
	defer ns.WaitForShutdown()
	defer ns.Shutdown()
	require.True(t, ns.ReadyForConnections(time.Minute))
	nc, err := nats.Connect("", nats.InProcessServer(ns))
	require.NoError(t, err)
	defer nc.Close()
	conn, err := bus.Wrap(nc, "weft", slog.New(slog.DiscardHandler))
	require.NoError(t, err)

	// nats-server says this for a moment, after it has started JetStream and before it has opened the account's.
	refuser, err := nc.Subscribe("$JS.API.>", func(request *nats.Msg) {
		assert.NoError(t, request.Respond([]byte(`{"error":{"code":503,"err_code":10039,"description":"JetStream not enabled for account"}}`)))
	})
	require.NoError(t, err)
	require.NoError(t, refuser.AutoUnsubscribe(1))
	_, err = nc.Subscribe("weft.store."+VerbProbe, func(probe *nats.Msg) {
		if !ns.JetStreamEnabled() {
			assert.NoError(t, ns.EnableJetStream(&server.JetStreamConfig{StoreDir: dir}))
		}
		assert.NoError(t, probe.Respond(nil))
	})
	require.NoError(t, err)
	store, err := New(conn, "things", 0)
	require.NoError(t, err)
	_, err = store.Read(t.Context(), "key")
	assert.ErrorIs(t, err, ErrNotFound)
}
