package e2e

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

// The bodies are more than the edge has room for, so some wait unread on the connection that the others need.
func TestBodiesThatWaitDoNotStallTheirHTTP2Connection(t *testing.T) {
	f, pair := testbed.NewFabric(t), newKeyPair(t)
	serveFixture(t, f, "fx")
	e, client := f.Edge(append(pair.Flags(), "--memory", "128MiB")...), trusting(t, pair)
	post := func(padding int) string {
		params := (&protocol.Client{Revision: testbed.Modern}).Introduce(protocol.Object(`{"name":"fx__echo","arguments":{"text":"arrived"}}`))
		body := append(protocol.NewRequest([]byte("1"), protocol.MethodCallTool, params).Append(nil), strings.Repeat(" ", padding)...)
		request, err := http.NewRequestWithContext(testbed.Context(t), http.MethodPost, e.URL+"/mcp", bytes.NewReader(body))
		if err != nil {
			return err.Error()
		}
		request.Header = http.Header{"Mcp-Protocol-Version": {string(testbed.Modern)}, "Mcp-Method": {protocol.MethodCallTool}, "Mcp-Name": {"fx__echo"}}
		response, err := client.Do(request)
		if err != nil {
			return err.Error()
		}
		defer func() { _ = response.Body.Close() }()
		answer, _ := io.ReadAll(response.Body)
		return response.Proto + string(answer)
	}
	testbed.Eventually(t, "the tool is served", func() bool { return strings.Contains(post(0), "arrived") })
	require.Contains(t, post(0), "HTTP/2")

	var calls sync.WaitGroup
	for range 16 {
		calls.Go(func() { assert.Contains(t, post(4<<20), "arrived") })
	}
	calls.Wait()
}
