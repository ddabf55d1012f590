//go:build chaos

package chaos

import (
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
)

const stormSize = 20

// step is a fault that has yet to happen.
type step struct {
	Fault
	// It begins after a pause, which follows the previous fault of its lane.
	pause, lasting time.Duration
}

// storm has lanes that run at once: one each for the edges, the workers and the hosts, and up to two for the bus.
// The faults of one lane follow each other. So up to five overlap, and most parts of each kind are always up.
type storm [][]step

// planner deals out faults so that each kind comes as often as the others.
type planner struct {
	random *rand.Rand
	harms  map[Role][]Harm
}

func newPlanner() *planner {
	return &planner{random: rand.New(rand.NewPCG(*seed, 0)), harms: map[Role][]Harm{}}
}

// next returns one that lasts up to 6 s, so some are shorter than the fabric's timeouts, and some longer.
func (p *planner) next(role Role, harms ...Harm) step {
	if len(p.harms[role]) == 0 {
		p.random.Shuffle(len(harms), func(i, j int) { harms[i], harms[j] = harms[j], harms[i] })
		p.harms[role] = harms
	}
	harm := p.harms[role][0]
	p.harms[role] = p.harms[role][1:]
	if harm == Restart {
		return p.step(harm, role, 0, 0)
	}
	return p.step(harm, role, 0, 6*time.Second)
}

func (p *planner) step(harm Harm, role Role, least, most time.Duration) step {
	return step{Fault: Fault{Harm: harm, Role: role, Index: p.random.IntN(3)}, lasting: least + p.upTo(most-least)}
}

func (p *planner) upTo(most time.Duration) time.Duration {
	return time.Duration(p.random.Int64N(int64(most) + 1)).Round(time.Millisecond)
}

// cutRoutes cuts the route between the two nodes that the stuck edge and host depend on. Half of the time it also cuts the edge's node off from the third.
// The store takes about 10 s to settle around a cut, and only then does the rest begin.
func (p *planner) cutRoutes() storm {
	first := p.step(Cut, Route, 12*time.Second, 24*time.Second)
	second := first
	first.Index, second.Index = 0, 2
	if p.random.IntN(2) == 0 {
		return storm{{first}, {second}}
	}
	return storm{{first}}
}

func (p *planner) harmNodes() storm {
	return storm{{p.next(Node, Kill, Freeze, Restart), p.next(Node, Kill, Freeze, Restart)}}
}

func (p *planner) fillDisk() storm {
	if !*hasDisks {
		return nil
	}
	return storm{{p.step(Fill, Node, 2*time.Second, 6*time.Second)}}
}

// spareBus is there because a fault of the bus can excuse much.
func (*planner) spareBus() storm { return nil }

// storms deals out that many faults. The bus of each storm fares as the next of the plans says.
func (p *planner) storms(faults int, plans ...func() storm) (storms []storm) {
	for left := max(len(plans), (faults+stormSize-1)/stormSize); left > 0; left-- {
		size := faults / left
		storms, faults = append(storms, p.addPrograms(plans[len(storms)%len(plans)](), size)), faults-size
	}
	return storms
}

// addPrograms brings a storm on the bus up to that size, and spreads the new faults over its time.
func (p *planner) addPrograms(bus storm, size int) storm {
	const typical = 3 * time.Second
	var longest time.Duration
	for _, step := range slices.Concat(bus...) {
		size, longest = size-1, max(longest, step.lasting)
	}
	roles := []Role{Edge, Worker, Host}
	lanes, first := make(storm, len(roles)), p.random.IntN(len(roles))
	for n := range size {
		lane := (first + n) % len(roles)
		step := p.next(roles[lane], Kill, Freeze, Cut, Restart)
		step.pause = p.upTo(max(time.Second/2, 2*(longest/time.Duration(size/len(roles)+1)-typical)))
		lanes[lane] = append(lanes[lane], step)
	}
	return append(lanes, bus...)
}

// weather lets a storm pass, and returns once the fabric is whole again.
func (w *world) weather(lanes storm) {
	goal := w.answered.Load() + 200
	w.await("calls are answered", func() bool { return w.answered.Load() >= goal })
	first := len(w.faults)
	var group sync.WaitGroup
	for _, lane := range lanes {
		group.Go(func() {
			for _, step := range lane {
				time.Sleep(step.pause)
				w.inject(step.Fault, step.lasting)
			}
		})
	}
	group.Wait()
	require.False(w.t, w.t.Failed(), "a fault could not be healed")
	w.t.Logf("%s the faults are healed, and the nodes are healthy", time.Now().Format(clock))
	w.awaitWhole()
	w.t.Logf("%s the fabric is whole", time.Now().Format(clock))
	// Nothing but a whole fabric shows that a fault of the bus is over.
	for i := first; i < len(w.faults); i++ {
		if f := &w.faults[i]; f.Role == Node || f.Role == Route {
			f.Span.To = time.Now()
		}
	}
}

// inject harms a part for a time, and heals it.
func (w *world) inject(fault Fault, lasting time.Duration) {
	fault.Span.From = time.Now()
	w.t.Logf("%s %s %s %d for %v", fault.Span.From.Format(clock), fault.Harm, fault.Role, fault.Index, lasting)
	heal := w.harm(fault, lasting)
	time.Sleep(lasting)
	heal()
	// A program that is back takes a moment to reconnect, and edges take 4 s to give up one that is dead.
	fault.Span.To = time.Now().Add(time.Second)
	if givenUp := fault.Span.From.Add(5 * time.Second); fault.Harm == Kill && fault.Role != Edge && givenUp.After(fault.Span.To) {
		fault.Span.To = givenUp
	}
	w.mu.Lock()
	w.faults = append(w.faults, fault)
	w.mu.Unlock()
	if fault.Role == Node || fault.Role == Route {
		w.awaitStore()
	}
}

func (w *world) harm(fault Fault, lasting time.Duration) (heal func()) {
	role, i := fault.Role, fault.Index
	start := func() { w.start(role, i) }
	switch {
	case role == Route:
		if lasting.Milliseconds()%2 == 0 {
			w.cluster.CutRoute(i, (i+1)%3)
		} else {
			w.cluster.SeverRoute(w.t, i, (i+1)%3)
		}
		return func() { w.cluster.HealRoute(w.t, i, (i+1)%3) }
	case fault.Harm == Fill:
		free := w.disks[i].fill(w.t)
		return func() {
			free()
			if w.cluster != nil { // A nats-server whose disk has been full needs a restart. An embedded one gets it by itself.
				w.inject(Fault{Harm: Kill, Role: Node, Index: i}, 0)
			}
		}
	case fault.Harm == Cut:
		link := w.members[role][i].link
		link.Cut()
		return func() { link.Heal(w.t) }
	case fault.Harm == Freeze:
		w.process(role, i).Signal(syscall.SIGSTOP)
		return func() { w.process(role, i).Signal(syscall.SIGCONT) }
	case fault.Harm == Kill:
		w.process(role, i).Kill()
		return start
	default:
		require.Zero(w.t, w.process(role, i).Stop(patience))
		return start
	}
}
