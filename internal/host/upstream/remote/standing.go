package remote

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/pause"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// standingWait is how long the handshake waits for the standing stream, whose headers some servers hold back.
	standingWait = 250 * time.Millisecond
	// A standing stream that ends within shortStream is opened again ever more slowly.
	shortStream = time.Second
)

// get reads one GET stream of the session to its end. It returns the status, or 0 if there was none.
func (c *Client) get(ctx context.Context, call *host.Call, events *eventReader, opened func(), take func(name string, data []byte)) (int, error) {
	header := c.sessionHeader()
	header.Set("Accept", eventStream)
	if events.lastID != "" {
		header.Set(protocol.HeaderLastEventID, events.lastID)
	}
	response, err := c.serverFor(call).Do(ctx, http.MethodGet, c.server.URL.String(), header, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	switch {
	case response.StatusCode != http.StatusOK:
		return response.StatusCode, nil
	case !strings.HasPrefix(response.Header.Get("Content-Type"), eventStream):
		return http.StatusMethodNotAllowed, nil
	}
	opened()
	return http.StatusOK, events.read(response.Body, take)
}

// openStandingStream listens for what a legacy server says outside calls.
func (c *Client) openStandingStream(ctx context.Context) {
	ctx, opened := context.WithTimeout(ctx, standingWait)
	defer opened()
	c.spawn(func() {
		defer opened()
		var events eventReader
		take := func(_ string, data []byte) { _ = c.peer.ReceiveData(c.ctx, data, nil) }
		delay, hasWorked := newResumeDelay(), false
		for {
			began := time.Now()
			status, err := c.get(c.ctx, nil, &events, opened, take)
			c.noteIfDown(c.ctx, err)
			isUnknown := status == http.StatusNotFound || status == http.StatusBadRequest
			switch {
			case status == http.StatusOK:
				hasWorked = true
				if time.Since(began) > shortStream { // A server with no state may end each at once.
					delay.Reset()
				}
			case isUnknown && events.lastID != "":
				events.lastID = "" // It may only have forgotten that event.
			case isUnknown && hasWorked && c.HasSession():
				_ = c.lose()
				return
			case isUnknown || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented:
				c.mu.Lock()
				c.lacksStandingStream = true
				c.mu.Unlock()
				return
			}
			opened()
			if !pause.For(c.ctx, max(events.nextWait(&delay), time.Second/2)) {
				return
			}
		}
	})
	<-ctx.Done()
}
