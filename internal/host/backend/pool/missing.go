package pool

import (
	"context"
	"maps"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/backoff"
	"github.com/weft-mcp/weft/protocol"
)

// A list may fail only for a while, as when the server's database is starting, or take longer than an edge waits.
// No notification follows its recovery, so it is read again in the background, where no caller waits for it.

const shortestRelistWait, longestRelistWait = 5 * time.Second, 5 * time.Minute

// completeLater reads the empty lists of a stored offer until they work, or that offer is out of date.
func (l *lister) completeLater(c *conn, partial reading, capabilities protocol.Object) {
	since := time.Now()
	isKept := func() bool { return l.cache.isKeptSince(&c.lists, partial.class, since) }
	delay := backoff.Delay{Min: shortestRelistWait, Max: longestRelistWait}
	for delay.Wait(c.ctx) && isKept() {
		offer, err := l.withEmptyListsRead(c, partial.offer, capabilities)
		if err != nil {
			continue
		}
		if isKept() && l.cache.storeConnOffer(&c.lists, reading{offer: offer, class: partial.class, version: partial.version}) {
			l.cache.onCompleted(l.conns.ownerOf(c))
		}
		return
	}
}

func (l *lister) withEmptyListsRead(c *conn, offer bus.Offer, capabilities protocol.Object) (bus.Offer, error) {
	ctx, cancel := context.WithTimeout(c.ctx, l.options.StartTimeout)
	defer cancel()
	offer = maps.Clone(offer)
	for _, list := range protocol.Lists {
		if string(offer[list.Method].Get(list.Field)) != "[]" {
			continue
		}
		result, err := c.peer.List(ctx, list, capabilities)
		if err != nil {
			return nil, err
		}
		offer[list.Method] = result
	}
	return offer, nil
}
