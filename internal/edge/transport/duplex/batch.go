package duplex

import (
	"slices"
	"sync"

	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

// takeBatch runs the messages of a JSON-RPC batch at the same time, and answers them in one array.
func (c *connection) takeBatch(data []byte) {
	elements, err := protocol.SplitBatch(data)
	if err == nil && c.session == nil {
		err = protocol.Errorf(protocol.CodeInvalidRequest, "a batch needs a session; send initialize by itself first")
	} else if err == nil {
		err = protocol.CheckBatches(c.session.revision)
	}
	isInitialize := func(element []byte) bool { return protocol.Object(element).Text("method") == protocol.MethodInitialize }
	if err == nil && slices.ContainsFunc(elements, isInitialize) {
		// It would end the session under the other messages.
		err = protocol.Errorf(protocol.CodeInvalidRequest, "initialize cannot be part of a batch")
	}
	if err != nil {
		c.respond(c.reject(new(protocol.Message), err))
		return
	}
	var mu sync.Mutex
	responses, leases, open := make([][]byte, len(elements)), make([]*share.Lease, len(elements)), len(elements)
	for i, element := range elements {
		c.take(element, func(response *protocol.Message, lease *share.Lease) {
			mu.Lock()
			defer mu.Unlock()
			if response != nil {
				responses[i], leases[i] = response.Append(nil), lease
			}
			open--
			if open > 0 {
				return
			}
			responses = slices.DeleteFunc(responses, func(r []byte) bool { return r == nil })
			if len(responses) > 0 {
				_ = c.out.send(c.life, queued{data: protocol.Array(responses), parts: leases})
			}
		}, false)
	}
}
