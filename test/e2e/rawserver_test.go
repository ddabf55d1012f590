package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/weft-mcp/weft/protocol"
)

// rawServer returns the URL of a server of one era, which answers all but its handshake with raw results from serve.
func rawServer(t *testing.T, era protocol.Era, capabilities string, serve func(*protocol.Message) (string, error)) string {
	hello := `{"protocolVersion":"2025-11-25","supportedVersions":["2026-07-28"],"capabilities":` + capabilities + `,"serverInfo":{"name":"own"}}`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		request, err := protocol.Parse(body)
		if err != nil {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		if !request.IsRequest() {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		result := hello
		if request.Method != era.Hello() {
			result, err = serve(request)
		}
		response := request.Reply(protocol.Object(result))
		if err != nil {
			response = request.Fail(err)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = response.WriteTo(w)
	}))
	t.Cleanup(server.Close)
	return server.URL
}
