package testbed

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// Link is a network between one program and the nodes of a bus, or between two nodes, which a test can cut.
type Link struct {
	// URL is what the program must dial.
	URL string

	isCut, isSevered atomic.Bool
	mu               sync.Mutex
	// period ends at each Heal, and takes its connections with it.
	period    context.Context
	endPeriod context.CancelFunc
}

// NewLink forwards a new loopback port to each node.
func NewLink(t testing.TB, nodes ...*Node) *Link {
	t.Helper()
	var addresses []string
	for _, node := range nodes {
		addresses = append(addresses, node.Address)
	}
	return newLink(t, addresses...)
}

func newLink(t testing.TB, addresses ...string) *Link {
	t.Helper()
	l := &Link{}
	l.period, l.endPeriod = context.WithCancel(t.Context())
	var group sync.WaitGroup
	t.Cleanup(group.Wait)
	var urls []string
	for _, address := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		urls = append(urls, "nats://"+listener.Addr().String())
		group.Go(func() {
			for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
				group.Go(func() { l.forward(near, address) })
			}
		})
	}
	l.URL = strings.Join(urls, ",")
	return l
}

// Cut makes all traffic vanish, with no word to either side.
func (l *Link) Cut() { l.isCut.Store(true) }

// Sever closes the connections, and each new one, so that both sides know at once.
func (l *Link) Sever(t testing.TB) {
	l.isSevered.Store(true)
	l.closeConnections(t)
}

// Heal lets new connections through. It closes the old ones, which have lost data.
func (l *Link) Heal(t testing.TB) {
	l.closeConnections(t)
	l.isSevered.Store(false)
}

func (l *Link) closeConnections(t testing.TB) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endPeriod()
	l.period, l.endPeriod = context.WithCancel(t.Context())
	l.isCut.Store(false)
}

func (l *Link) forward(near net.Conn, address string) {
	defer func() { _ = near.Close() }()
	l.mu.Lock()
	ctx, hangUp := context.WithCancel(l.period)
	l.mu.Unlock()
	defer hangUp()
	if l.isSevered.Load() {
		return
	}
	far, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	defer func() { _ = far.Close() }()
	for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
		go func() { // It ends when the connections are closed.
			_, _ = io.Copy(lossyWriter{ctx, l, ends[0]}, ends[1])
			if !l.isCut.Load() {
				hangUp()
			}
		}()
	}
	<-ctx.Done()
}

type lossyWriter struct {
	ctx  context.Context
	link *Link
	to   io.Writer
}

func (w lossyWriter) Write(data []byte) (int, error) {
	if w.link.isCut.Load() || w.ctx.Err() != nil {
		return len(data), nil
	}
	return w.to.Write(data)
}
