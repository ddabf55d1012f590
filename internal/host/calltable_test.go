package host

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

const maxBytes = 1 << 30

// bareInstance has no bus, so its calls must send no frame.
func bareInstance(t *testing.T) *instance {
	return &instance{address: here, callsCtx: t.Context(), calls: newCallTable(&byteBudget{capacity: maxBytes}), gate: newGate(1)}
}

func addCall(t *testing.T, in *instance, header bus.Header, state callState) *call {
	c := in.newCall("")
	c.header, c.state = header, state
	require.True(t, in.calls.add(c))
	return c
}

func TestCallTableRefusesWhatItCannotTake(t *testing.T) {
	in := bareInstance(t)
	adds := func(id string) bool {
		c := in.newCall("")
		c.header.Call = id
		return in.calls.add(c)
	}
	first := addCall(t, in, bus.Header{Call: "a"}, running)
	assert.False(t, adds("a"), "a call that arrives twice")
	assert.Same(t, first, in.calls.get("a"))

	first.charge(maxBytes + 1)
	assert.False(t, adds("b"), "past the bound on bytes")
	assert.False(t, in.calls.budget.mayKeep("", largeResponse+1))
	assert.True(t, in.calls.budget.mayKeep("ada", protocol.MaxMessageSize), "another user loses no result")
	addCall(t, in, bus.Header{Call: "ada's", Caller: *modernCaller("ada")}, running)
	in.calls.markDelivered([]string{"a", "unknown"})
	assert.Zero(t, in.calls.budget.held.Total())
	assert.True(t, adds("b"))
}

func TestCallsExpireWithTheirEdgesSilence(t *testing.T) {
	const beat = 7
	for name, test := range map[string]struct {
		state     callState
		header    bus.Header
		delivered bool
		stays     int // seconds
		// forgotten says that the instance can no longer promise that it never got the call.
		forgotten bool
	}{
		"a request that stops arriving":    {state: receiving, stays: 2 * deadSeconds},
		"a refusal":                        {state: refused, delivered: true, stays: deadSeconds},
		"a cancelled call":                 {state: abandoned, delivered: true, stays: deadSeconds},
		"a response that nobody confirms":  {state: finished, stays: keepSeconds, forgotten: true},
		"a response that a client resumes": {state: finished, delivered: true, stays: keepSeconds},
		"a held response":                  {state: finished, header: bus.Header{Hold: 300}, stays: 300, forgotten: true},
		"a held response that is stored":   {state: finished, header: bus.Header{Hold: 300}, delivered: true, stays: deadSeconds},
	} {
		t.Run(name, func(t *testing.T) {
			in := bareInstance(t)
			test.header.Call, test.header.Beat = "a", beat
			addCall(t, in, test.header, test.state).delivered = test.delivered
			for range test.stays {
				in.calls.age()
			}
			require.NotNil(t, in.calls.get("a"))
			in.calls.age()
			assert.Nil(t, in.calls.get("a"))
			assert.Equal(t, !test.forgotten, in.calls.neverGot(beat))
			assert.True(t, in.calls.neverGot(beat+1))
		})
	}
}

func TestRunningCallIsCancelledWhenItsLeaseEnds(t *testing.T) {
	for name, test := range map[string]struct {
		header bus.Header
		lasts  int
	}{
		"lease":          {bus.Header{Lease: 5}, 5},
		"a longer hold":  {bus.Header{Lease: 5, Hold: 90}, 90},
		"a shorter hold": {bus.Header{Lease: 5, Hold: 2}, 5},
	} {
		t.Run(name, func(t *testing.T) {
			in := bareInstance(t)
			c := addCall(t, in, test.header, running)
			for range 2 {
				in.calls.renewLeases()
				for range test.lasts {
					in.calls.age()
				}
			}
			require.NoError(t, c.ctx.Err())
			in.calls.age()
			assert.Equal(t, errOrphaned, context.Cause(c.ctx))
			assert.NotNil(t, in.calls.get(""), "it stays until its handler returns")
		})
	}
}

func TestDeliveredCallStaysOnlyIfAClientCanResumeIt(t *testing.T) {
	for _, test := range []struct{ resumable, streamed, stays bool }{{false, false, false}, {false, true, false}, {true, false, false}, {true, true, true}} {
		in := bareInstance(t)
		addCall(t, in, bus.Header{Call: "a", Resumable: test.resumable}, finished).streamed = test.streamed
		in.calls.markDelivered([]string{"a"})
		assert.Equal(t, test.stays, in.calls.get("a") != nil, "%+v", test)
	}
}

func TestCancelGivesBackTheRoomOfAnUnfetchedResponse(t *testing.T) {
	in := bareInstance(t)
	c := addCall(t, in, bus.Header{Call: "a"}, finished)
	c.response = make([]byte, 2*modestBytes)
	c.outbox.Add(c.response, largeResponse, 0)
	c.charge(c.outbox.Size())

	c.abandon()
	assert.Zero(t, in.calls.budget.held.Total())
	assert.Zero(t, c.outbox.Size()+len(c.response))
	assert.Equal(t, abandoned, c.state)
	assert.Same(t, c, in.calls.get("a"), "it stays, so that a late poll does not hear that it never ran")
}

func TestOldestKeptCallOfAGreedyUserGivesWay(t *testing.T) {
	in := bareInstance(t)
	for _, call := range [][2]string{{"ada", "first"}, {"greedy", "a"}, {"greedy", "b"}, {"greedy", "c"}} {
		id := call[1]
		c := addCall(t, in, bus.Header{Call: id, Resumable: true, Caller: *modernCaller(call[0])}, finished)
		c.streamed = true
		c.charge(maxKeptBytes / 4)
		in.calls.markDelivered([]string{id, id})
	}
	assert.Nil(t, in.calls.get("a"))
	assert.Len(t, in.calls.all(), 3)
	assert.Zero(t, in.calls.budget.held.Total(), "what is only kept keeps no new call out")
}

func TestCloseEndsEveryWatchAndNoOtherCall(t *testing.T) {
	in := bareInstance(t)
	plain := addCall(t, in, bus.Header{Call: "plain"}, running)
	watch, justArrived := addCall(t, in, bus.Header{Call: "watch"}, running), addCall(t, in, bus.Header{Call: "new"}, waiting)
	require.True(t, in.calls.markWatch(watch))

	in.calls.close()
	assert.NoError(t, plain.ctx.Err())
	assert.Equal(t, errDrainOver, context.Cause(watch.ctx))
	assert.False(t, in.calls.markWatch(justArrived))
	assert.False(t, plain.arrivedInDrain)
	assert.True(t, addCall(t, in, bus.Header{Call: "late"}, waiting).arrivedInDrain)
}

// Whatever happens to calls, the table counts the bytes of those in it, and never denies one that an edge may wait for.
func TestCallTableProperties(t *testing.T) {
	for seed := range uint64(20) {
		random, in := rand.New(rand.NewPCG(seed, 0)), bareInstance(t)
		var calls []*call
		for step := range 400 {
			switch random.IntN(3) {
			case 0:
				header := bus.Header{Call: strconv.Itoa(step), Beat: int64(step + 1), Resumable: random.IntN(2) == 0, Hold: 70 * random.IntN(2)}
				c := addCall(t, in, header, finished)
				c.streamed = random.IntN(2) == 0
				c.charge(random.IntN(maxBytes / 400))
				calls = append(calls, c)
			case 1:
				in.calls.markDelivered([]string{strconv.Itoa(random.IntN(step + 1))})
			default:
				in.calls.age()
			}
		}
		var bytes int64
		for _, c := range calls {
			if in.calls.get(c.header.Call) != nil {
				bytes += max(0, c.bytes.Load())
			} else if !c.delivered {
				require.False(t, in.calls.neverGot(c.header.Beat), "seed %d", seed)
			}
		}
		require.EqualValues(t, bytes, in.calls.budget.held.Total(), "seed %d", seed)
		for range 71 {
			in.calls.age()
		}
		require.Empty(t, in.calls.byID, "seed %d", seed)
		require.Empty(t, in.calls.kept.Keys(), "seed %d", seed)
		require.Zero(t, in.calls.budget.held.Total()+in.calls.byUser.Total(), "seed %d", seed)
	}
}
