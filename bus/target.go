package bus

import (
	"sync/atomic"
	"time"
)

const (
	// slowStep is the least difference in speed between instances that counts.
	slowStep = 25 * time.Millisecond
	// slownessHalfLife lets an instance that was avoided for being slow be tried again.
	slownessHalfLife = 2 * time.Second
	// lostBeatGap is the step of an instance's own clock that shows a missing beat. A beat that the bus only delays makes none.
	lostBeatGap = 2*BeatInterval - 100*time.Millisecond
)

// epoch lets an atomic number hold a time of the monotonic clock.
var epoch = time.Now()

// Target is an instance that calls can go to. Its owner keeps it current.
type Target struct {
	Address
	// Control says whether the instance declared Beat.Control.
	Control bool
	// Clock is that of the instance's last beat.
	Clock atomic.Int64

	callSubject, controlSubject string
	lastBeat                    atomic.Int64 // after epoch
	load                        atomic.Int64
	latency                     atomic.Int64 // a moving average, in nanoseconds
	measured                    atomic.Int64 // Clock when latency was last set
	lost                        atomic.Bool
	settled                     bool          // written before lost
	gaps                        atomic.Uint64 // grows whenever messages of the instance may have been lost
	reconnects                  uint64        // of the last beat
}

// NewTarget returns a target for an instance that was just heard.
func (c *Conn) NewTarget(at Address, control bool) *Target {
	return &Target{Address: at, Control: control, callSubject: c.Call(at), controlSubject: c.Control(at)}
}

// OnBeat takes each beat of the instance, from one goroutine.
func (t *Target) OnBeat(beat *Beat) {
	t.lastBeat.Store(int64(time.Since(epoch)))
	last := t.Clock.Swap(beat.Clock)
	if last != 0 && beat.Clock-last >= lostBeatGap.Milliseconds() || beat.Reconnects != t.reconnects {
		t.gaps.Add(1)
	}
	t.reconnects = beat.Reconnects
}

// LastBeat returns when the instance was last heard.
func (t *Target) LastBeat() time.Time { return epoch.Add(time.Duration(t.lastBeat.Load())) }

// Load returns how many of this edge's calls the instance has.
func (t *Target) Load() int64 { return t.load.Load() }

// Cost grows with the time that one more call can expect to take at the instance.
func (t *Target) Cost() int64 { return (t.Load() + 1) * (1 + t.recentLatency()/int64(slowStep)) }

func (t *Target) recentLatency() int64 {
	return t.latency.Load() >> (max(t.Clock.Load()-t.measured.Load(), 0) / slownessHalfLife.Milliseconds())
}

// begin counts a call towards the load, until end. Calls that end together may lose a sample, which does no harm.
func (t *Target) begin() time.Time {
	t.load.Add(1)
	return time.Now()
}

func (t *Target) end(began time.Time) {
	t.load.Add(-1)
	// One long call, such as one that waited for a person, says little about the instance.
	sample := int64(min(time.Since(began), 40*slowStep))
	t.latency.Store((3*t.recentLatency() + sample) / 4)
	t.measured.Store(t.Clock.Load())
}

// Lose ends the calls that wait for the instance. Call it once; settled is Beat.Settled.
func (t *Target) Lose(settled bool) {
	t.settled = settled
	t.lost.Store(true)
}
