package listen

import (
	"bytes"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pipeListener has no socket, so that its test can have a clock of its own.
type pipeListener struct {
	net.Listener
	next net.Conn
}

func (l *pipeListener) Accept() (net.Conn, error) { return l.next, nil }

type port struct {
	t     *testing.T
	inner *pipeListener
	guard *guard
}

func newPort(t *testing.T, most int) port {
	inner := &pipeListener{}
	return port{t, inner, newGuard(inner, most, secureTerms)}
}

// dial returns a connection that is being read, once the port has taken it and the client has sent that many bytes or is stuck.
func (p port) dial(send int) *Conn {
	client, server := net.Pipe()
	p.inner.next = server
	accepted, err := p.guard.Accept()
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = accepted.Close() })
	go func() { _, _ = io.Copy(io.Discard, accepted) }()
	go func() { _, _ = io.Copy(client, bytes.NewReader(make([]byte, send))) }()
	synctest.Wait()
	return ConnOf(accepted)
}

func TestStrangersGiveWayAndDoNotStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := newPort(t, 4), time.Now()
		known, checked, spoken, silent := p.dial(1), p.dial(1), p.dial(1), p.dial(0)
		require.True(t, known.Admit("ada"))
		checked.BeginCheck()

		newer := p.dial(1)
		assert.Equal(t, secureTerms.silentGrace, time.Since(began))
		assert.True(t, silent.isClosed.Load())
		p.dial(1)
		assert.Equal(t, secureTerms.spokenGrace, time.Since(began))
		assert.True(t, spoken.isClosed.Load())
		assert.False(t, checked.isClosed.Load() || newer.isClosed.Load())

		time.Sleep(strangerLife)
		assert.True(t, checked.isClosed.Load() && newer.isClosed.Load())
		assert.False(t, known.isClosed.Load())
	})
}

func TestAUserHasAShareOfTheConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPort(t, 16)
		var greedy []*Conn
		for range 7 {
			greedy = append(greedy, p.dial(1))
			require.True(t, greedy[len(greedy)-1].Admit("greedy"))
		}
		assert.False(t, p.dial(1).Admit("greedy"))
		assert.True(t, greedy[0].Admit("ada"), "a proxy uses it for another user")
		assert.True(t, p.dial(1).Admit("greedy"))

		greedy[1].Idle()
		assert.True(t, p.dial(1).Admit("greedy"))
		assert.True(t, greedy[1].isClosed.Load(), "an idle one gives way")
	})
}

func TestFewConnectionsSendLargeHeadersAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const large = 100 << 10
		p := newPort(t, 100)
		p.guard.readers.free = 1
		stalled, earlier, honest := p.dial(large), p.dial(large), p.dial(large)
		assert.EqualValues(t, large, stalled.received.Load())
		assert.EqualValues(t, secureTerms.ownBytes, honest.received.Load())

		time.Sleep(readerGrace)
		synctest.Wait()
		assert.True(t, stalled.isClosed.Load())
		assert.EqualValues(t, large, honest.received.Load(), "the newest goes first")
		require.True(t, honest.Admit("ada"))
		time.Sleep(2 * turnoverLasts)
		assert.EqualValues(t, large, earlier.received.Load())
		assert.False(t, earlier.isClosed.Load(), "nobody needs its place")

		endless := p.dial(10 << 20)
		time.Sleep(2 * readerGrace)
		assert.Less(t, endless.received.Load(), int64(2*maxMetered))
	})
}

func TestPortsLeaveDescriptorsFree(t *testing.T) {
	t.Parallel()
	const plenty = 1 << 30
	assert.Equal(t, Limits{HTTP: 96, Bus: 32}, divide(256, plenty, true, false))
	assert.Equal(t, Limits{HTTP: 32, Bus: 32, MQTT: 64}, divide(256, plenty, true, true))
	assert.Equal(t, Limits{HTTP: 6144}, divide(8192, plenty, false, false))
	assert.Equal(t, Limits{HTTP: 5461, Bus: 5461}, divide(1<<20, 512<<20, true, false))
}
