// Package connected knows which clients are at this edge, and tells a worker that is about to stop their idle server.
//
// A call costs no message: the worker asks all edges by an event, and only one that knows a client answers.
package connected

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/recent"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const (
	maxRemembered = 200_000
	// An answer that finds no room is dropped, since its worker asks again.
	maxAnswers          = 1024
	maxAnswersToService = 16
	answerTimeout       = 5 * time.Second
)

// Clients holds the sessions and users that have something open at this edge, or lately had.
type Clients struct {
	answers   chan answer
	answering share.Counter[string] // by service

	mu sync.Mutex
	// open counts requests, streams and connections, each of which has its own bound.
	open     map[bus.Audience]int
	lastSeen *recent.Shared[bus.Audience, time.Time]
}

type answer struct {
	to      bus.Address
	callers []bus.Audience
}

// New returns an empty set. Run sends its answers.
func New() *Clients {
	return &Clients{
		answers:  make(chan answer, maxAnswers),
		open:     map[bus.Audience]int{},
		lastSeen: recent.NewShared(maxRemembered, func(client bus.Audience, _ time.Time) (string, int) { return client.User, 1 }),
	}
}

// Enter counts a client as connected until Leave. A session also counts for its user.
func (c *Clients) Enter(client bus.Audience) { c.add(client, 1) }

// Leave undoes one Enter.
func (c *Clients) Leave(client bus.Audience) { c.add(client, -1) }

func (c *Clients) add(client bus.Audience, delta int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addLocked(client, delta)
	if client.Session != "" {
		c.addLocked(bus.Audience{User: client.User}, delta)
	}
}

func (c *Clients) addLocked(client bus.Audience, delta int) {
	if count := c.open[client] + delta; count > 0 {
		c.open[client] = count
		return
	}
	delete(c.open, client)
	c.lastSeen.Add(client, time.Now())
}

// Intercept counts a client as connected during each of its requests, which includes subscriptions/listen.
func (c *Clients) Intercept(next call.Handler) call.Handler {
	return func(ctx context.Context, request *call.Call) (*protocol.Message, error) {
		client := request.Caller.Audience()
		c.Enter(client)
		defer c.Leave(client)
		return next(ctx, request)
	}
}

// among returns those of the callers that are connected, or were within that time.
func (c *Clients) among(callers []bus.Audience, within time.Duration) []bus.Audience {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(callers, func(caller bus.Audience) bool {
		seen, wasSeen := c.lastSeen.Peek(caller)
		return c.open[caller] == 0 && (!wasSeen || time.Since(seen) >= within)
	})
}

// OnEvent takes a worker's bus.NotifyIdle, and ignores other events. It does not block.
func (c *Clients) OnEvent(event bus.Event) {
	var idle bus.Idle
	if event.Message.Method != bus.NotifyIdle || json.Unmarshal(event.Message.Params, &idle) != nil || len(idle.Callers) > bus.MaxIdleCallers {
		return
	}
	callers := c.among(idle.Callers, time.Duration(idle.Within)*time.Millisecond)
	hasRoom := func(held, total int) bool { return held <= maxAnswersToService && total <= maxAnswers }
	if len(callers) > 0 && c.answering.Take(event.From.Service, 1, hasRoom) {
		c.answers <- answer{event.From, callers}
	}
}

// Run answers workers until ctx ends.
func (c *Clients) Run(ctx context.Context, router *route.Router) {
	var group sync.WaitGroup
	defer group.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-c.answers:
			group.Go(func() {
				defer c.answering.Release(next.to.Service, 1)
				next.send(ctx, router)
			})
		}
	}
}

func (a answer) send(ctx context.Context, router *route.Router) {
	instance := router.Catalog.Snapshot().Service(a.to.Service).Instance(a.to.Instance)
	if instance == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if _, err := router.Ask(ctx, instance.Target, bus.MethodConnected, protocol.Marshal(bus.Idle{Callers: a.callers})); err != nil {
		router.Log.Debug("cannot tell a worker which clients are connected", "service", a.to.Service, "cause", err)
	}
}
