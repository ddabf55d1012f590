package subscribe

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/view"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/sessions"
)

const (
	idleInterval = 5 * time.Second
	// maxQueued is how far a client may fall behind, in bytes, before its stream is closed.
	maxQueued = 4 << 20
	// What is queued beyond ownQueued counts as its user's unread results.
	ownQueued = 16 << 10
)

var errTooSlow = protocol.Failuref(protocol.Overloaded, "the client read its stream too slowly; open it again")

// stream is one standing stream. Only the goroutine in run writes to the client.
type stream struct {
	streams  *Streams
	caller   *call.Caller
	audience bus.Audience
	sink     call.Sink
	id       string
	// listenID is the id of the subscriptions/listen request, or nil.
	listenID []byte
	wants    [3]bool        // list changes of tools, prompts and resources
	known    view.ListState // as far as the client was told
	events   int
	watches  watches
	feeds    []Feed

	end  context.CancelCauseFunc
	wake chan struct{}

	mu       sync.Mutex
	queue    []notice
	queued   int
	lease    *share.Lease // for the queue beyond ownQueued, or nil
	confirms []func()
}

// notice is a notification from a service.
type notice struct {
	service string
	message *protocol.Message
	// uri is the server's own, of a resource that has changed.
	uri string
}

// open returns a stream and the context that ends with it. Close must follow.
func (s *Streams) open(ctx context.Context, caller *call.Caller, v view.View, sink call.Sink) (context.Context, *stream, error) {
	opened := &stream{streams: s, caller: caller, audience: caller.Audience(), sink: sink, id: bus.NewID(), known: v.State(), wake: make(chan struct{}, 1)}
	ctx, opened.end = context.WithCancelCause(ctx)
	opened.watches = watches{router: s.Router, deliver: opened.push}
	if err := s.Registry.add(opened, caller.MaxStreams()); err != nil {
		opened.end(err)
		return nil, nil, err
	}
	return ctx, opened, nil
}

func (s *stream) close() {
	s.streams.Registry.remove(s)
	s.end(nil)
	s.watches.group.Wait()
	for _, feed := range s.feeds {
		feed.Close()
	}
	_, lease, confirms := s.take()
	lease.Release()
	for _, confirm := range confirms {
		confirm()
	}
}

func (s *stream) push(n notice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := n.message.Size()
	s.queued += size
	if s.queued > ownQueued && s.lease == nil {
		s.lease = new(s.streams.Router.Budget.Results.Small.Lease(s.audience.User))
	}
	if s.queued > maxQueued || s.lease != nil && !s.lease.Overdraw(size) {
		s.end(errTooSlow)
		return
	}
	s.queue = append(s.queue, n)
	s.signal()
}

// sessionChanged calls confirm once the stream follows the session's new subscriptions.
func (s *stream) sessionChanged(confirm func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.confirms = append(s.confirms, confirm)
	s.signal()
}

func (s *stream) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *stream) take() ([]notice, *share.Lease, []func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue, lease, confirms := s.queue, s.lease, s.confirms
	s.queue, s.queued, s.lease, s.confirms = nil, 0, nil, nil
	return queue, lease, confirms
}

// subscriptions returns the resources that a stream must follow, as they are now.
type subscriptions func() ([]sessions.Subscription, error)

// run returns nil when the client should simply reconnect.
func (s *stream) run(ctx context.Context, current subscriptions) error {
	ticker := time.NewTicker(idleInterval)
	defer ticker.Stop()
	for {
		fabric, err := s.catchUp(ctx, current)
		if err != nil {
			return err
		}
		select {
		case <-fabric.Rules.Replaced():
		case <-s.caller.NextCheck():
		case <-fabric.Snapshot.Replaced():
		case <-s.wake:
		case <-ticker.C:
			s.sink.Idle()
		case <-s.streams.Draining:
			return nil
		case <-ctx.Done():
			if cause, ok := errors.AsType[*protocol.Error](context.Cause(ctx)); ok {
				return cause
			}
			return nil
		}
	}
}

// catchUp brings the watches and the client up to date, and returns the state of the fabric that it went by.
func (s *stream) catchUp(ctx context.Context, current subscriptions) (view.Fabric, error) {
	queue, lease, confirms := s.take()
	defer lease.Release()
	wanted, sessionErr := current()
	v, viewErr := s.streams.Resolver.View(s.caller)
	err := cmp.Or(sessionErr, viewErr)
	if err == nil {
		s.watches.reconcile(ctx, s.caller, v, wanted)
	}
	for _, confirm := range confirms {
		confirm()
	}
	if viewErr == nil {
		err = errors.Join(err, s.sendListChanges(v.State()), s.sendNotices(v, queue))
	}
	for _, feed := range s.feeds {
		if err == nil {
			err = feed.Flush(ctx, v, s.send)
		}
	}
	return v.Fabric, err
}

// sendListChanges tells the client of each list that has changed since it was last told.
func (s *stream) sendListChanges(now view.ListState) error {
	for kind := range now.Hashes {
		hasChanged := now.Hashes[kind] != s.known.Hashes[kind] || now.Announced[kind] > s.known.Announced[kind]
		s.known.Hashes[kind], s.known.Announced[kind] = now.Hashes[kind], now.Announced[kind]
		if hasChanged && s.wants[kind] {
			if err := s.send(protocol.NewRequest(nil, protocol.Lists[kind].Changed, protocol.Object("{}"))); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *stream) sendNotices(v view.View, queue []notice) error {
	for _, n := range queue {
		isPermitted := v.Service(n.service) != nil && (n.uri == "" || v.PermitsURI(n.service, n.uri))
		if isPermitted && s.accepts(n.message) {
			if err := s.send(n.message); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *stream) accepts(message *protocol.Message) bool {
	if kind, ok := protocol.KindChangedBy(message.Method); ok {
		return s.wants[kind]
	}
	if message.Method == protocol.NotifyResourceUpdated {
		return true
	}
	return s.listenID == nil && (message.Method != protocol.NotifyLog || s.caller.Client.WantsLog(message.Text("level")))
}

func (s *stream) send(message *protocol.Message) error {
	if s.listenID != nil {
		return s.sink.Send("", message.WithParams(message.Params.WithMeta(protocol.MetaSubscriptionID, s.listenID)))
	}
	s.events++
	return s.sink.Send(s.known.String()+"."+s.id+"."+strconv.Itoa(s.events), message)
}
