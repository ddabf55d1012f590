package route

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/sessions"
)

var (
	refused = bus.Refusal{Reason: protocol.Unavailable}
	full    = bus.Refusal{Reason: protocol.Overloaded}
)

// reasonOf returns "again" if there may be another attempt.
func reasonOf(err error) protocol.Reason {
	if err == nil {
		return "again"
	}
	return protocol.AsError(err).Reason
}

func TestWhenACallIsTriedAgain(t *testing.T) {
	for name, test := range map[string]struct {
		reads, resumable bool
		failures         []error
		want             protocol.Reason
	}{
		"a write that never started":             {failures: []error{refused, refused, refused, refused}, want: "again"},
		"a write whose worker is lost":           {failures: []error{bus.ErrLost}, want: protocol.OutcomeUnknown},
		"a write whose worker has forgotten it":  {failures: []error{refused, bus.ErrGone}, want: protocol.OutcomeUnknown},
		"a read whose worker is lost":            {reads: true, failures: []error{bus.ErrLost, bus.ErrGone}, want: "again"},
		"but not for ever":                       {reads: true, failures: []error{bus.ErrLost, bus.ErrLost, bus.ErrLost}, want: protocol.OutcomeUnknown},
		"a read that its client has resumed":     {reads: true, resumable: true, failures: []error{bus.ErrGone}, want: protocol.OutcomeUnknown},
		"a read whose time is up":                {reads: true, failures: []error{context.DeadlineExceeded}, want: protocol.Timeout},
		"one full instance":                      {failures: []error{full}, want: "again"},
		"two full instances":                     {failures: []error{full, full}, want: protocol.Overloaded},
		"a refusal does not hide an earlier run": {reads: true, failures: []error{bus.ErrLost, full, full}, want: protocol.OutcomeUnknown},
		"too large for one is so for all":        {failures: []error{bus.Refusal{Reason: protocol.TooLarge}}, want: protocol.TooLarge},
	} {
		caller := &call.Caller{Resumable: test.resumable, Session: &sessions.Session{}}
		history := attempts{call: &call.Call{Caller: caller, Route: call.Route{Repeatable: test.reads}}}
		var err error
		for _, failure := range test.failures {
			assert.NoError(t, err, "%s: it ended early", name)
			err = history.failed(t.Context(), failure)
		}
		if err != nil {
			err = history.explain(err)
		}
		assert.Equal(t, test.want, reasonOf(err), name)
	}
}

func TestHowLongACallWaitsForAnInstance(t *testing.T) {
	for name, test := range map[string]struct {
		service, only string
		downFor       time.Duration
		earlier       error
		want          protocol.Reason
		wantWait      time.Duration
	}{
		"an unknown service":               {service: "other", want: protocol.Unavailable},
		"instances that keep refusing":     {service: "s", want: protocol.Unavailable, wantWait: returnWait},
		"a service that has just gone":     {service: "s", downFor: time.Second, want: protocol.Unavailable, wantWait: returnWait - time.Second},
		"a service that is long gone":      {service: "s", downFor: time.Hour, want: protocol.Unavailable, wantWait: minWait},
		"the only instance is full":        {service: "s", earlier: full, want: protocol.Overloaded},
		"the only instance was lost":       {service: "s", earlier: bus.ErrLost, want: protocol.OutcomeUnknown},
		"the instance that asked has gone": {service: "s", only: "gone", want: protocol.StateLost},
	} {
		synctest.Test(t, func(t *testing.T) {
			service := serviceOf(t, "a")
			if test.downFor > 0 {
				service.DownSince = time.Now().Add(-test.downFor)
			}
			snapshot := catalog.NewSnapshot(1, []*catalog.Service{service})
			c := &call.Call{Caller: &call.Caller{}, Target: call.ServiceTarget(test.service), Route: call.Route{Instance: test.only, Repeatable: true}}
			history := attempts{call: c, began: time.Now()}
			var err error
			if test.earlier != nil {
				err = history.failed(t.Context(), test.earlier)
			}
			for err == nil {
				err = history.await(t.Context(), snapshot, test.only != "")
			}
			assert.Equal(t, test.want, reasonOf(err), name)
			assert.InDelta(t, test.wantWait, time.Since(history.began), float64(retryInterval), name)
		})
	}
}

func TestAWordedFailureStillMatchesItsCause(t *testing.T) {
	err := Failure("s", bus.ErrGone)
	assert.ErrorIs(t, err, bus.ErrGone)
	assert.Equal(t, protocol.OutcomeUnknown, reasonOf(err))
	assert.Equal(t, err, Failure("s", err))
	assert.NoError(t, Failure("s", nil))
}
