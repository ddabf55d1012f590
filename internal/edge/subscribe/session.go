package subscribe

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/view"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/sessions"
)

// Follow serves the stream of a legacy session, until ctx ends or the client should reconnect.
func (s *Streams) Follow(ctx context.Context, caller *call.Caller, v view.View, lastEventID string, sink call.Sink) error {
	ctx, stream, err := s.open(ctx, caller, v, sink)
	if err != nil {
		return err
	}
	defer stream.close()
	s.Clients.Enter(stream.audience)
	defer s.Clients.Leave(stream.audience)
	stream.wants = [3]bool{true, true, true}
	if seen, ok := view.ParseListState(cmp.Or(lastEventID, caller.Session.Catalog)); ok {
		stream.known.Hashes = seen.Hashes
	}
	s.Registry.announce(stream)
	stream.watches.reconcile(ctx, caller, v, caller.Session.Subscriptions)
	if err := stream.send(nil); err != nil {
		return err
	}
	if lastEventID != "" {
		// Nobody watched while the client was away, so any of its resources may have changed.
		for _, resource := range caller.Session.Subscriptions {
			stream.push(updated(resource, protocol.NewRequest(nil, protocol.NotifyResourceUpdated, protocol.Object(nil).WithText("uri", resource.URI))))
		}
	}
	return stream.run(ctx, func() ([]sessions.Subscription, error) {
		// This also keeps the session from idling out. A store that is down ends nothing.
		switch session, err := s.Router.Sessions.Get(ctx, caller.Identity.User, caller.Session.ID); {
		case errors.Is(err, sessions.ErrEnded):
			return nil, err
		case err == nil:
			caller.Session, caller.Client = session, session.Client
		}
		return caller.Session.Subscriptions, nil
	})
}

// subscribe asks the server, and keeps that watch open until the session's stream has its own.
func (s *Streams) subscribe(ctx context.Context, c *call.Call) error {
	probe, finish := context.WithCancel(ctx)
	defer finish()
	var storeErr error
	isAccepted := false
	response, err := s.Router.Forward(probe, &call.Call{
		Caller:  c.Caller,
		Request: protocol.NewRequest(c.Request.ID, bus.MethodWatch, c.Request.Params),
		Target:  call.URITarget(c.Target.Service, c.Target.Name),
		Route:   call.Route{Repeatable: true},
		Sink: notificationSink{receive: func(message *protocol.Message) {
			if message.Method == bus.NotifyWatching {
				isAccepted, storeErr = true, s.addSubscription(ctx, c.Caller.Session.ID, subscriptionTo(c.Target))
				finish()
			}
		}},
	})
	switch {
	case isAccepted:
		return sessions.Failure(storeErr)
	case err != nil:
		return err
	default:
		return response.Err()
	}
}

func (s *Streams) addSubscription(ctx context.Context, sessionID string, resource sessions.Subscription) error {
	return s.Router.Sessions.Update(ctx, sessionID, func(session *sessions.Session) error {
		if !slices.Contains(session.Subscriptions, resource) {
			session.Subscriptions = append(session.Subscriptions, resource)
		}
		if len(session.Subscriptions) > MaxSubscriptions {
			return errTooManySubscriptions
		}
		return nil
	})
}

// unsubscribe goes by the URI that the client used, whichever service has that resource now.
func (s *Streams) unsubscribe(ctx context.Context, c *call.Call) error {
	if _, err := s.Resolver.Endpoint(ctx, c.Caller); err != nil {
		return err
	}
	uri := c.Request.Text("uri")
	service, own, _ := protocol.SplitAlias(uri)
	return sessions.Failure(s.Router.Sessions.Update(ctx, c.Caller.Session.ID, func(session *sessions.Session) error {
		session.Subscriptions = slices.DeleteFunc(session.Subscriptions, func(resource sessions.Subscription) bool {
			return resource.Aliased && resource.Service == service && resource.URI == own || !resource.Aliased && resource.URI == uri
		})
		return nil
	}))
}
