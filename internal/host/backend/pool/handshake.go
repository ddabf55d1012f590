package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/protocol"
)

// A server that ignored server/discover and then answers initialize may only have been
// slow to start. It is asked once more, and gets secondDiscoverWait to answer.
const secondDiscoverWait = 500 * time.Millisecond

var errIgnored = protocol.Errorf(protocol.CodeMethodNotFound, "the server ignores %s", protocol.MethodDiscover)

// handshake opens one connection, in the wanted era if the server has it and otherwise in the other.
type handshake struct {
	options *Options
	conn    *conn
	wanted  protocol.Era
	// discoverWait is that of eras.discoverWait.
	discoverWait time.Duration
	// The connection's key and its introduction depend on the era in which it opens.
	keys    [protocol.EraCount]key
	clients [protocol.EraCount]protocol.Client
	// onNotification takes the server's notifications that belong to no call.
	onNotification func(*protocol.Message)
	onAbandoned    func(cause error)
	onDown         func()
}

// run sets the connection's upstream, peer and era. If it fails, nothing of the upstream is left.
func (h *handshake) run(ctx context.Context) error {
	timeout := h.options.StartTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf(`the server did not answer its handshake within %v ("start_timeout")`, timeout))
	defer cancel()
	if err := h.dial(ctx); err != nil {
		return err
	}
	err := h.attempt(ctx, h.wanted, h.discoverWait)
	if err != nil && h.options.Only == nil && ctx.Err() == nil {
		err = h.fallBack(ctx, err)
	}
	if err == nil {
		return nil
	}
	died := h.serverDied()
	report := h.conn.upstream.Close()
	switch {
	case report == nil:
		return err
	case died:
		return report
	default:
		return fmt.Errorf("%w; %w", err, report)
	}
}

func (h *handshake) serverDied() bool { return h.conn.peer.Err() != nil }

// fallBack tries the other era, after the server has refused, ignored or died on the first attempt.
func (h *handshake) fallBack(ctx context.Context, first error) error {
	died := h.serverDied()
	if died && h.wanted == protocol.Modern {
		_ = h.conn.upstream.Close()
		if err := h.dial(ctx); err != nil {
			return err
		}
		return h.attempt(ctx, protocol.Legacy, 0)
	}
	if died || !isRefusal(first) {
		return first
	}
	err := h.attempt(ctx, h.wanted.Other(), 0)
	switch {
	case errors.Is(first, errIgnored) && err == nil:
		_ = h.attempt(ctx, protocol.Modern, secondDiscoverWait)
	case errors.Is(first, errIgnored) && isRefusal(err):
		return h.attempt(ctx, protocol.Modern, 0)
	case isRefusal(err):
		return fmt.Errorf("the server refuses both handshakes: %s: %w; %s: %w", h.wanted.Hello(), first, h.wanted.Other().Hello(), err)
	case err != nil && h.serverDied() && h.wanted == protocol.Modern:
		return h.fallBack(ctx, err) // Some die just after they have refused.
	}
	return err
}

// isRefusal tells a server's own "no" from a failure to reach it.
func isRefusal(err error) bool {
	coded, ok := errors.AsType[*protocol.Error](err)
	return ok && coded.Reason == ""
}

func (h *handshake) dial(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c := h.conn
	upstream, err := h.options.Dial(c.user, peer.Options{Notice: h.onNotification, Question: c.legacy.answer, Abandoned: h.onAbandoned, MayBeDown: h.onDown})
	if err != nil {
		return err
	}
	c.upstream, c.peer = upstream, upstream.Peer()
	return nil
}

// attempt sends one era's handshake. It fails with errIgnored after maxWait, unless that is 0.
func (h *handshake) attempt(ctx context.Context, era protocol.Era, maxWait time.Duration) error {
	if maxWait > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, maxWait, errIgnored)
		defer cancel()
	}
	c := h.conn
	if err := c.peer.OpenAs(ctx, h.clients[era]); err != nil {
		return err
	}
	c.era = era
	if era == protocol.Legacy {
		c.legacy.afterHandshake(ctx, c.peer)
	}
	return nil
}

// finish readies an open connection for calls. It calls onListening as peer.Peer.ListenForChanges does.
func (h *handshake) finish(ctx context.Context, onListening func()) {
	h.conn.peer.ListenForChanges(onListening)
	if h.conn.era == protocol.Modern && h.options.Remote && h.conn.peer.Hello().Object("capabilities").Get("tools") != nil {
		// The upstream learns from the list of tools which arguments go into headers too.
		ctx, cancel := context.WithTimeout(ctx, h.options.StartTimeout)
		defer cancel()
		_, _ = h.conn.peer.List(ctx, protocol.Lists[protocol.Tools], h.conn.peer.Client().Capabilities)
	}
}
