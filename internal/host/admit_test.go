package host

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

// instantBackend answers every call at once.
type instantBackend struct{ Backend }

func (instantBackend) Call(_ context.Context, call *Call) (*protocol.Message, error) {
	return call.Request.Reply(nil), nil
}

func servingInstance(t *testing.T) *instance {
	in := bareInstance(t)
	in.backend, in.presence = instantBackend{}, newPresence(in, Options{})
	return in
}

func admit(t *testing.T, in *instance, caller *bus.Caller, request *protocol.Message) error {
	c := addCall(t, in, bus.Header{Call: bus.NewID(), Caller: *caller}, waiting)
	c.beat = in.presence.clock()
	_, err := c.admitAndServe(c.ctx, request)
	return err
}

func TestWhatIsAdmittedWhenFullOrDraining(t *testing.T) {
	ada, bob, legacyAda := modernCaller("ada"), modernCaller("bob"), modernCaller("ada")
	legacyAda.Revision = protocol.Legacy.Newest()
	state := bus.Ref{Address: here, Call: "1"}.String()
	elsewhere := bus.Ref{Address: bus.Address{Service: here.Service, Instance: "i2"}, Call: "1"}.String()
	own := func(method, params string) *protocol.Message {
		return protocol.NewRequest([]byte("1"), method, protocol.Object(params))
	}
	for name, test := range map[string]struct {
		caller         *bus.Caller
		request        *protocol.Message
		full, draining error
	}{
		"a new call":                 {ada, toolCall("order", ""), refusedOverloaded, refusedUnavailable},
		"a server's own state":       {ada, toolCall("order", "round-2"), refusedOverloaded, refusedUnavailable},
		"another instance's state":   {ada, toolCall("order", elsewhere), refusedOverloaded, refusedUnavailable},
		"the owner's retry":          {ada, toolCall("order", state), nil, nil},
		"another user's retry":       {bob, toolCall("order", state), ErrNotParked, ErrNotParked},
		"a retry of another tool":    {ada, toolCall("refund", state), ErrNotParked, ErrNotParked},
		"a retry in the legacy era":  {legacyAda, toolCall("order", state), ErrNotParked, ErrNotParked},
		"a state that was not given": {ada, toolCall("order", state+"1"), ErrNotParked, ErrNotParked},
		"the owner's poll":           {ada, taskRequest(protocol.MethodGetTask, "t"), nil, nil},
		"the owner's answer":         {ada, taskRequest(protocol.MethodUpdateTask, "t"), nil, nil},
		"the owner's cancel":         {ada, taskRequest(protocol.MethodCancelTask, "t"), nil, nil},
		"another user's poll":        {bob, taskRequest(protocol.MethodGetTask, "t"), refusedOverloaded, refusedUnavailable},
		"a poll of another task":     {ada, taskRequest(protocol.MethodGetTask, "u"), refusedOverloaded, refusedUnavailable},
		"a notification":             {ada, own(bus.MethodDeliver, `{"message":{"jsonrpc":"2.0","method":"notifications/x"}}`), nil, nil},
		"a watch":                    {ada, own(bus.MethodWatch, `{}`), nil, refusedUnavailable},
		"a method of the fabric":     {&bus.Caller{}, own(bus.MethodDescribe, `{}`), nil, refusedUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				in := servingInstance(t)
				p := &parker{Parking: &in.parking}
				require.Equal(t, state, p.mustPark(t, "ada", 0))
				p.ParkTask(ada.Audience, "t", p.onAbandon)

				var slot share.Lease
				require.True(t, in.gate.enter(t.Context(), bob.Audience, &slot))
				assert.Equal(t, test.full, admit(t, in, test.caller, test.request), "when full")
				slot.Release()
				in.calls.close()
				assert.Equal(t, test.draining, admit(t, in, test.caller, test.request), "in a drain")
			})
		})
	}
}

func TestOneRequestAtATimeContinuesAParkedCall(t *testing.T) {
	p, ada := newParker(), modernCaller("ada")
	state := p.mustPark(t, "ada", 0)
	first, err := p.claim(here, ada, toolCall("order", state))
	require.NoError(t, err)
	_, err = p.claim(here, ada, toolCall("order", state))
	assert.Equal(t, ErrNotParked, err)
	require.True(t, p.resumes("ada", state))
	assert.True(t, p.isAwaited(), "the call may park again")
	p.release(first)
	assert.False(t, p.isAwaited())

	p.ParkTask(ada.Audience, "t", p.onAbandon)
	claims := func(method string) bool {
		claimed, err := p.claim(here, ada, taskRequest(method, "t"))
		require.NoError(t, err)
		return claimed != nil
	}
	assert.True(t, claims(protocol.MethodGetTask))
	assert.False(t, claims(protocol.MethodGetTask), "a second poll needs a slot")
	assert.True(t, claims(protocol.MethodUpdateTask), "a slow poll keeps no answer out")
}

func TestWatchesPastAUsersShareAreRefused(t *testing.T) {
	in := servingInstance(t)
	for range bus.MaxWatches / 2 {
		in.watches.Take("greedy", 1, bus.WatchLimit("greedy"))
	}
	watch := protocol.NewRequest([]byte("1"), bus.MethodWatch, nil)
	assert.Equal(t, refusedOverloaded, admit(t, in, modernCaller("greedy"), watch))
	assert.False(t, in.watches.HasRoom("greedy", 1, bus.WatchLimit("greedy")), "a refused watch frees no room")
	assert.True(t, in.watches.HasRoom("ada", 1, bus.WatchLimit("ada")))
}
