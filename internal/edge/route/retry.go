package route

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/budget"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// A call waits for an instance until its service has been down for returnWait,
	// which covers a restart, and in any case for minWait.
	returnWait = 10 * time.Second
	minWait    = 3 * time.Second
	// retryInterval is when an instance that refused a call is tried again.
	retryInterval = 50 * time.Millisecond
	maxRepeats    = 2
)

// Retry is the interceptor that chooses an instance, and calls the rest of the chain once for each attempt.
// It makes another only if the request provably never started, or is repeatable.
func (r *Router) Retry(next call.Handler) call.Handler {
	return func(ctx context.Context, c *call.Call) (*protocol.Message, error) {
		if c.Route.To != nil {
			return next(ctx, c)
		}
		return r.retry(ctx, c, next)
	}
}

func (r *Router) retry(ctx context.Context, c *call.Call, attempt call.Handler) (*protocol.Message, error) {
	service := c.Target.Service
	if len(c.Request.Params) > budget.Large {
		release, err := r.admitLarge(ctx, c)
		if err != nil {
			return nil, err
		}
		defer release()
	}
	history := attempts{call: c, began: time.Now()}
	for {
		snapshot := r.Catalog.Snapshot()
		target, err := r.Choose(ctx, c, snapshot.Service(service), history.tried)
		switch {
		case err != nil:
		case target == nil:
			err = history.await(ctx, snapshot, r.needsGoneInstance(c))
		default:
			c.Route.To = target
			response, failure := attempt(ctx, c)
			if failure == nil || c.Route.Claim.IsHeld() {
				return response, failure
			}
			err = history.failed(ctx, failure)
		}
		if err != nil {
			return nil, history.explain(err)
		}
	}
}

// attempts is the history of one call. It decides whether there may be another attempt.
type attempts struct {
	call       *call.Call
	began      time.Time
	tried      []*bus.Target // since the last wait
	overloaded int
	repeats    int
	lost       error // of an attempt that may have run
}

// failed records a failed attempt. It returns an error if there must be no other.
func (a *attempts) failed(ctx context.Context, err error) error {
	service := a.call.Target.Service
	a.tried = append(a.tried, a.call.Route.To)
	refusal, neverStarted := errors.AsType[bus.Refusal](err)
	switch {
	case neverStarted && refusal.Reason == protocol.TooLarge:
		return protocol.Failuref(protocol.TooLarge, "the request is too large for the service %q; send less, or pass the data by reference", service)
	case neverStarted && refusal.Reason == protocol.Overloaded:
		a.overloaded++
	case !neverStarted:
		a.lost = Failure(service, err)
		a.repeats++
		// A worker says that a resumable call is gone when its client has resumed it, so that one is still running.
		isResumed := a.call.Caller.CanResume() && errors.Is(err, bus.ErrGone)
		mayRepeat := a.call.Route.Repeatable && !isResumed && a.repeats <= maxRepeats && ctx.Err() == nil
		if !mayRepeat || protocol.AsError(a.lost).Reason != protocol.OutcomeUnknown {
			return a.lost
		}
	}
	if a.overloaded >= 2 {
		return overloaded(service)
	}
	return nil
}

// await is for when no instance is left to try. It returns nil when it is worth choosing again.
func (a *attempts) await(ctx context.Context, snapshot *catalog.Snapshot, needsGoneInstance bool) error {
	name := a.call.Target.Service
	service := snapshot.Service(name)
	switch {
	case a.overloaded > 0:
		return overloaded(name)
	case a.lost != nil:
		return a.lost
	case needsGoneInstance:
		return protocol.Failuref(protocol.StateLost, "the worker of %q that held this exchange has stopped; start it again from the first request", name)
	case service == nil || time.Now().After(Deadline(service, a.began)):
		return NoInstance(name, service)
	}
	a.tried = a.tried[:0]
	select {
	case <-snapshot.Replaced():
	case <-time.After(retryInterval):
	case <-ctx.Done():
		return cancelledOr(ctx, NoInstance(name, service))
	}
	return nil
}

// cancelledOr returns the error for a call whose wait has ended before it started.
func cancelledOr(ctx context.Context, otherwise error) error {
	if errors.Is(context.Cause(ctx), call.ErrCancelled) {
		return call.ErrCancelled
	}
	return otherwise
}

// Deadline returns until when a call that began at that time waits for an instance of the service.
func Deadline(service *catalog.Service, began time.Time) time.Time {
	if service.DownSince.IsZero() {
		return began.Add(returnWait)
	}
	earliest, latest := began.Add(minWait), began.Add(returnWait+minWait)
	deadline := slices.MaxFunc([]time.Time{service.DownSince.Add(returnWait), earliest}, time.Time.Compare)
	return slices.MinFunc([]time.Time{deadline, latest}, time.Time.Compare)
}

// explain keeps a later refusal from claiming that a request never ran, when an earlier attempt may have.
func (a *attempts) explain(err error) error {
	if a.lost != nil && protocol.AsError(err).Reason != "" {
		return a.lost
	}
	return err
}

func overloaded(service string) error {
	return protocol.Failuref(protocol.Overloaded, "the service %q is at its capacity; the call did not run, so try again shortly", service)
}
