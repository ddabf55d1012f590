package httpmcp

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host/servers/kind"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

// login has the operator sign in to the server with OAuth.
func login(ctx context.Context, setup kind.Setup, out io.Writer) error {
	entry, server := setup.Entry, serverFor(setup, bus.Anonymous)
	hello := protocol.NewRequest([]byte("1"), protocol.MethodInitialize, protocol.Marshal(map[string]any{
		"protocolVersion": protocol.Legacy.Newest(), "capabilities": struct{}{}, "clientInfo": version.Implementation,
	}))
	list := protocol.NewRequest([]byte("2"), protocol.Lists[protocol.Tools].Method, protocol.Object("{}"))
	header := http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	// The 401 says where to sign in. A server may let anyone shake hands, and one with HTTP+SSE may give it only for a GET.
	refusal := &http.Response{StatusCode: http.StatusUnauthorized, Body: http.NoBody}
	for _, probe := range []struct {
		method string
		body   []byte
	}{{http.MethodPost, hello.Append(nil)}, {http.MethodPost, list.Append(nil)}, {http.MethodGet, nil}} {
		response, err := server.Do(ctx, probe.method, server.URL.String(), header, probe.body)
		if err != nil {
			return err
		}
		_ = response.Body.Close()
		if response.StatusCode == http.StatusUnauthorized {
			refusal.Header = response.Header
			break
		}
	}
	// With no 401, as from a server that asks only for some tools, its well-known metadata says.
	refusal.Request = &http.Request{URL: server.URL}
	err := accountOf(entry).Login(ctx, refusal, out)
	if err != nil && refusal.Header == nil {
		return fmt.Errorf("%s answers without asking for a sign-in, so it may need none; %w", entry.Service, err)
	}
	return err
}
