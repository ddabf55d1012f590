package host

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

// presence is what an instance tells the edges outside calls: its beats, manifest and events. It implements Events.
type presence struct {
	in      *instance
	started time.Time
	changed chan struct{} // asks for a new manifest
	report  func() Report // may be nil

	mu       sync.Mutex
	next     bus.Beat // what the next beat says
	manifest protocol.Object
	// changes becomes next.Changes with the next manifest, so that no client hears of a change before it can list it.
	changes [3]uint64
	left    bool // the last beat has been sent
}

func newPresence(in *instance, options Options) *presence {
	return &presence{
		in: in, started: time.Now(), changed: make(chan struct{}, 1), report: options.Report,
		next: bus.Beat{
			Capacity: options.Capacity, Control: true, Process: version.Process(),
			YieldsName: options.YieldsName, Source: options.Source, Warning: options.Warning,
		},
	}
}

// clock starts at 1, so that 0 can stand for no beat at all.
func (p *presence) clock() int64 { return time.Since(p.started).Milliseconds() + 1 }

// isStale reports whether a call that names this beat may have been given up.
func (p *presence) isStale(beat int64) bool { return p.clock()-beat > bus.StaleAfter.Milliseconds() }

func (p *presence) beat() {
	var report Report
	if p.report != nil {
		report = p.report() // A backend may call Changed under the lock that this takes.
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.left || !p.in.conn.NATS.IsConnected() {
		return
	}
	p.next.Degraded, p.next.Unapplied, p.next.Pool = report.Degraded, report.Unapplied, report.Pool
	p.next.Clock = p.clock()
	p.left = p.next.Phase == bus.Left || p.next.Phase == bus.Removed
	_ = p.in.conn.NATS.Publish(p.in.conn.Beat(p.in.address), protocol.Marshal(&p.next)) // The next beat is a second away.
}

func (p *presence) onRoll(*nats.Msg) { p.beat() }

// setPhase tells the edges at once.
func (p *presence) setPhase(phase bus.Phase, settled bool) {
	p.mu.Lock()
	p.next.Phase, p.next.Settled = phase, settled
	p.mu.Unlock()
	p.beat()
}

func (p *presence) currentBeat() bus.Beat {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.next
}

// Notify implements Events.
func (p *presence) Notify(audience bus.Audience, notification *protocol.Message) {
	event := notification.Append(bus.AppendHead(nil, &audience))
	if err := p.in.conn.NATS.Publish(p.in.conn.Event(p.in.address), event); err != nil {
		p.in.log.Debug("dropped a notification", "method", notification.Method, "cause", err)
	}
}
