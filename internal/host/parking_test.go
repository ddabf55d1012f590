package host

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

var here = bus.Address{Service: "shop", Instance: "i1"}

func modernCaller(user string) *bus.Caller {
	return &bus.Caller{Audience: bus.Audience{User: user}, Client: protocol.Client{Revision: protocol.Modern.Newest()}}
}

func toolCall(tool, state string) *protocol.Message {
	return protocol.NewRequest([]byte("1"), protocol.MethodCallTool, protocol.Object(nil).WithText("name", tool).WithText("requestState", state))
}

func taskRequest(method, id string) *protocol.Message {
	return protocol.NewRequest([]byte("1"), method, protocol.Object(nil).WithText("taskId", id))
}

// parker parks calls of the tool "order", and counts those that are abandoned.
type parker struct {
	*Parking
	lastCall  int
	abandoned atomic.Int32
}

func newParker() *parker { return &parker{Parking: &Parking{}} }

func (p *parker) onAbandon(context.Context) { p.abandoned.Add(1) }

func (p *parker) park(user string, keep time.Duration) (string, error) {
	p.lastCall++
	call := &Call{Ref: bus.Ref{Address: here, Call: strconv.Itoa(p.lastCall)}, Caller: modernCaller(user), Request: toolCall("order", "")}
	return p.Park(call, Parked{Value: p.lastCall, Keep: keep, Abandon: p.onAbandon})
}

func (p *parker) mustPark(t *testing.T, user string, keep time.Duration) string {
	state, err := p.park(user, keep)
	require.NoError(t, err)
	return state
}

func (p *parker) resumes(user, state string) bool {
	_, ok := Resume[int](&Call{Caller: modernCaller(user), Request: toolCall("order", state), Parking: p.Parking})
	return ok
}

func (p *parker) abandonedSoFar() int {
	synctest.Wait()
	return int(p.abandoned.Load())
}

func TestParkedCallIsResumedOnceByItsOwnRetry(t *testing.T) {
	p := newParker()
	state := p.mustPark(t, "ada", 0)
	inSession := modernCaller("ada")
	inSession.Session = "s1"
	prompt := protocol.NewRequest([]byte("1"), protocol.MethodGetPrompt, toolCall("order", state).Params)
	for name, retry := range map[string]*Call{
		"another user":    {Caller: modernCaller("bob"), Request: toolCall("order", state)},
		"another session": {Caller: inSession, Request: toolCall("order", state)},
		"another tool":    {Caller: modernCaller("ada"), Request: toolCall("refund", state)},
		"another method":  {Caller: modernCaller("ada"), Request: prompt},
		"another state":   {Caller: modernCaller("ada"), Request: toolCall("order", state+"1")},
		"no state":        {Caller: modernCaller("ada"), Request: toolCall("order", "")},
	} {
		retry.Parking = p.Parking
		_, ok := Resume[int](retry)
		assert.False(t, ok, name)
	}
	retry := &Call{Caller: modernCaller("ada"), Request: toolCall("order", state), Parking: p.Parking}
	_, ok := Resume[string](retry)
	assert.False(t, ok, "another wrapper")

	value, ok := Resume[int](retry)
	assert.True(t, ok)
	assert.Equal(t, 1, value)
	assert.False(t, p.resumes("ada", state), "a second time")
	p.Close()
	assert.Zero(t, p.abandoned.Load())
}

func TestHowAParkedCallEnds(t *testing.T) {
	ada := bus.Audience{User: "ada"}
	after := func(d time.Duration) func(*parker, string) { return func(*parker, string) { time.Sleep(d) } }
	for name, test := range map[string]struct {
		keep               time.Duration
		event              func(p *parker, state string)
		awaited, abandoned bool
	}{
		"a person takes their time": {event: after(answerTime - time.Second), awaited: true},
		"nobody answers":            {event: after(answerTime + time.Second), abandoned: true},
		"overdue, but kept":         {keep: TaskKeep, event: after(answerTime + time.Second)},
		"kept no longer":            {keep: TaskKeep, event: after(TaskKeep + time.Second), abandoned: true},
		"its owner abandons it":     {event: func(p *parker, state string) { p.Abandon(ada, state) }, abandoned: true},
		"another user tries to":     {event: func(p *parker, state string) { p.Abandon(bus.Audience{User: "bob"}, state) }, awaited: true},
		"the drain is over":         {event: func(p *parker, _ string) { p.Close() }, abandoned: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newParker()
				state := p.mustPark(t, "ada", test.keep)
				test.event(p, state)
				assert.Equal(t, test.abandoned, p.abandonedSoFar() == 1)
				assert.Equal(t, test.awaited, p.isAwaited())
				assert.Equal(t, !test.abandoned, p.resumes("ada", state))
			})
		})
	}
}

func TestHowAParkedTaskEnds(t *testing.T) {
	ada := modernCaller("ada")
	for name, test := range map[string]struct {
		event              func(p *parker)
		awaited, cancelled bool // the second by Close
	}{
		"it runs":          {event: func(*parker) {}, awaited: true, cancelled: true},
		"it has ended":     {event: func(p *parker) { p.EndTask(ada.Audience, "1") }},
		"bob's has ended":  {event: func(p *parker) { p.EndTask(bus.Audience{User: "bob"}, "1") }, awaited: true, cancelled: true},
		"its id is reused": {event: func(p *parker) { p.ParkTask(ada.Audience, "1", p.onAbandon) }, awaited: true, cancelled: true},
		"nobody polls":     {event: func(*parker) { time.Sleep(2 * answerTime) }, cancelled: true},
		"it is forgotten":  {event: func(*parker) { time.Sleep(2 * TaskKeep) }},
		"polls keep it": {awaited: true, cancelled: true, event: func(p *parker) {
			for range 3 {
				time.Sleep(TaskKeep / 2)
				claimed, _ := p.claim(here, ada, taskRequest(protocol.MethodGetTask, "1"))
				p.release(claimed)
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newParker()
				p.ParkTask(ada.Audience, "1", p.onAbandon)
				test.event(p)
				assert.Equal(t, test.awaited, p.isAwaited())
				assert.Zero(t, p.abandonedSoFar())
				p.Close()
				assert.Equal(t, test.cancelled, p.abandoned.Load() == 1)
			})
		})
	}
}

func TestParkingHasAShareForEachUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, perUser := newParker(), parkLimits[byState]/2
		bobs := p.mustPark(t, "bob", TaskKeep)
		time.Sleep(time.Second)
		oldest := p.mustPark(t, "ada", TaskKeep)
		time.Sleep(time.Second)
		for range perUser - 1 {
			p.mustPark(t, "ada", TaskKeep)
		}
		_, err := p.park("ada", 0)
		assert.Equal(t, errParkingFull, err)
		p.ParkTask(bus.Audience{User: "ada"}, "1", p.onAbandon)
		assert.Len(t, p.entries, perUser+2, "tasks are counted apart")

		time.Sleep(2 * answerTime)
		p.mustPark(t, "ada", 0)
		assert.Equal(t, 1, p.abandonedSoFar())
		assert.False(t, p.resumes("ada", oldest), "her own overdue call gives way")
		assert.True(t, p.resumes("bob", bobs), "and not another user's older one")

		p.Close()
		_, err = p.park("bob", 0)
		assert.Equal(t, errDrainOver, err)
	})
}

func TestParkingIsBoundedForAllUsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newParker()
		for n := range parkLimits[byState] {
			p.mustPark(t, strconv.Itoa(n), TaskKeep)
		}
		_, err := p.park("ada", 0)
		assert.Equal(t, errParkingFull, err)
		time.Sleep(2 * answerTime)
		p.mustPark(t, "ada", 0)
		assert.Equal(t, 1, p.abandonedSoFar())
	})
}

// Whatever the order of events, each call is either resumed or abandoned, and only once.
func TestParkingProperties(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random, p := rand.New(rand.NewPCG(seed, 0)), newParker()
			states, resumed := []string{p.mustPark(t, "0", 0)}, 0
			for range 300 {
				user, state := strconv.Itoa(random.IntN(2)), states[random.IntN(len(states))]
				switch random.IntN(4) {
				case 0:
					states = append(states, p.mustPark(t, user, time.Duration(random.IntN(3))*time.Hour))
				case 1:
					if p.resumes(user, state) {
						resumed++
					}
				case 2:
					p.Abandon(bus.Audience{User: user}, state)
				default:
					time.Sleep(time.Duration(random.IntN(5)) * time.Minute)
				}
			}
			p.Close()
			require.Equal(t, len(states), resumed+p.abandonedSoFar(), "seed %d", seed)
			require.Zero(t, p.counts[byState].Total(), "seed %d", seed)
		})
	}
}
