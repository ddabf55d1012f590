package remote

import (
	"context"
	"net/http"
	"strings"

	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/protocol"
)

// openSSE starts a session of the HTTP+SSE transport, which lasts as long as its stream, and sends initialize.
func (c *Client) openSSE(ctx context.Context, hello *protocol.Message) error {
	streaming, hangUp := context.WithCancel(c.ctx)
	detach := context.AfterFunc(ctx, hangUp)
	defer detach()
	response, err := c.serverFor(nil).Do(streaming, http.MethodGet, c.server.URL.String(), http.Header{"Accept": {eventStream}}, nil)
	if err != nil {
		hangUp()
		return err
	}
	if response.StatusCode != http.StatusOK {
		defer hangUp()
		defer func() { _ = response.Body.Close() }()
		return c.server.statusError(response.StatusCode, readErrorBody(response))
	}
	endpoints := make(chan string, 1)
	c.spawn(func() {
		defer hangUp()
		defer func() { _ = response.Body.Close() }()
		isOpen := false
		_ = new(eventReader).read(response.Body, func(name string, data []byte) {
			if isOpen {
				_ = c.peer.ReceiveData(c.ctx, data, nil)
			} else if target, err := response.Request.URL.Parse(strings.TrimSpace(string(data))); name == "endpoint" && err == nil {
				isOpen = true
				endpoints <- target.String()
			} else if name == "" || name == "message" {
				hangUp()
			}
		})
		if isOpen {
			c.end(errSessionLost)
		}
	})
	select {
	case endpoint := <-endpoints:
		detach()
		c.mu.Lock()
		c.endpoint = endpoint
		c.mu.Unlock()
		return c.postToEndpoint(ctx, endpoint, hello, nil)
	case <-streaming.Done():
		return protocol.Errorf(protocol.CodeInvalidRequest, `the server of the entry %q sent no "endpoint" event; check its "url" and "type"`, c.server.Name)
	}
}

func (c *Client) postToEndpoint(ctx context.Context, endpoint string, message *protocol.Message, call *host.Call) error {
	response, err := c.serverFor(call).Do(ctx, http.MethodPost, endpoint, http.Header{"Content-Type": {"application/json"}}, message.Append(nil))
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body := readErrorBody(response)
	switch {
	case response.StatusCode == http.StatusNotFound:
		return c.lose()
	case response.StatusCode >= http.StatusMultipleChoices:
		return c.server.statusError(response.StatusCode, body)
	}
	return nil // The response comes on the stream. A body here is only a receipt, even one that looks like a response.
}
