package embedded

import (
	"context"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// With no users there is no time to log in, so only DropStrangers can make room.
func TestSilentConnectionsGiveWayOnAFullBus(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	s, err := Start(ctx, Options{Listen: "127.0.0.1:0", Data: t.TempDir(), MaxConnections: 9, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer s.Stop()
	var dropping sync.WaitGroup
	defer dropping.Wait()
	defer cancel()
	early, err := nats.Connect(s.URL(), nats.NoReconnect())
	require.NoError(t, err)
	defer early.Close()
	for range 20 {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(s.URL(), "nats://"))
		require.NoError(t, err)
		defer func() { _ = conn.Close() }()
		_, err = io.ReadFull(conn, make([]byte, 1))
		require.NoError(t, err)
	}
	_, err = nats.Connect(s.URL())
	require.Error(t, err)

	dropping.Go(func() { s.DropStrangers(ctx) })
	require.Eventually(t, func() bool { return s.nats.NumClients() == 5 }, 30*time.Second, 10*time.Millisecond)
	late, err := nats.Connect(s.URL())
	require.NoError(t, err)
	late.Close()
	assert.NoError(t, early.Flush())
}
