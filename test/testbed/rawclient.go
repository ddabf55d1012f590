package testbed

import (
	"bufio"
	"cmp"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/protocol"
)

// Raw is a Streamable HTTP client that shows and controls every byte. It is a
// value: At and With return changed copies.
type Raw struct {
	t      testing.TB
	url    string
	header http.Header
	client protocol.Client
	via    *http.Client
}

// NewRaw returns a client that has not said anything yet.
func NewRaw(t testing.TB, url string) Raw {
	return Raw{t: t, url: url, header: http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}}
}

// At returns the same client, and session, at another URL.
func (r Raw) At(url string) Raw {
	r.url = url
	return r
}

// Via returns the same client on other connections, such as those of OverUnix.
func (r Raw) Via(client *http.Client) Raw {
	r.via = client
	return r
}

// With sets a header, or removes it if the value is empty.
func (r Raw) With(name, value string) Raw {
	r.header = maps.Clone(r.header)
	if value == "" {
		r.header.Del(name)
	} else {
		r.header.Set(name, value)
	}
	return r
}

// Session returns the session's id.
func (r Raw) Session() string { return r.header.Get(protocol.HeaderSession) }

// As returns a client of the revision that can answer questions, with a session if it is a legacy one.
func (r Raw) As(revision string) Raw {
	r.t.Helper()
	return r.Declaring(revision, protocol.Object(`{"elicitation":{},"sampling":{}}`))
}

// Declaring is As for a client with other capabilities.
func (r Raw) Declaring(revision string, capabilities protocol.Object) Raw {
	r.t.Helper()
	r.client = protocol.Client{Revision: revision, Info: protocol.Object(`{"name":"raw","version":"1"}`), Capabilities: capabilities}
	if r.client.Era() == protocol.Legacy {
		reply := r.Request("0", protocol.MethodInitialize, `{"protocolVersion":"`+revision+`","capabilities":`+
			string(r.client.Capabilities)+`,"clientInfo":`+string(r.client.Info)+`}`)
		require.Equal(r.t, revision, reply.Result().Text("protocolVersion"))
		r = r.With(protocol.HeaderSession, reply.Header.Get(protocol.HeaderSession))
		require.Equal(r.t, http.StatusAccepted, r.Post(`{"jsonrpc":"2.0","method":"notifications/initialized"}`).Status)
	}
	return r.With(protocol.HeaderRevision, revision)
}

// Request sends a request with a raw id and params, and all that the client's revision needs.
func (r Raw) Request(id, method, params string) *Reply {
	r.t.Helper()
	message := protocol.NewRequest([]byte(id), method, r.client.Introduce(protocol.Object(cmp.Or(params, "{}"))))
	if r.client.Era() == protocol.Modern {
		target, _ := message.Target()
		r = r.With(protocol.HeaderMethod, method).With(protocol.HeaderName, protocol.EncodeHeader(target))
	}
	return r.Post(string(message.Append(nil)))
}

// Call calls a tool with raw arguments.
func (r Raw) Call(tool, arguments string) *Reply {
	r.t.Helper()
	return r.Request("1", protocol.MethodCallTool, `{"name":"`+tool+`","arguments":`+arguments+`}`)
}

// Post sends a body as it is.
func (r Raw) Post(body string) *Reply {
	r.t.Helper()
	return r.Do(http.MethodPost, body)
}

// Get opens the session's stream, or resumes one.
func (r Raw) Get(lastEventID string) *Reply {
	r.t.Helper()
	return r.With(protocol.HeaderLastEventID, lastEventID).Do(http.MethodGet, "")
}

// Do sends a request, and returns when the headers have come.
func (r Raw) Do(method, body string) *Reply {
	r.t.Helper()
	request, err := http.NewRequestWithContext(Context(r.t), method, r.url, strings.NewReader(body))
	require.NoError(r.t, err)
	request.Header, request.Host = r.header, r.header.Get("Host")
	response, err := cmp.Or(r.via, http.DefaultClient).Do(request)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = response.Body.Close() })
	return &Reply{t: r.t, Status: response.StatusCode, Header: response.Header, body: response.Body, lines: bufio.NewReader(response.Body)}
}

// Reply is an HTTP response that holds JSON or events.
type Reply struct {
	t      testing.TB
	Status int
	Header http.Header
	// LastEventID is that of the last event read.
	LastEventID string

	body  io.Closer
	lines *bufio.Reader
}

// Close drops the connection.
func (r *Reply) Close() { _ = r.body.Close() }

// IsStream reports whether the reply holds events.
func (r *Reply) IsStream() bool { return r.Header.Get("Content-Type") == "text/event-stream" }

// Body reads the rest of the body.
func (r *Reply) Body() string {
	r.t.Helper()
	body, err := io.ReadAll(r.lines)
	require.NoError(r.t, err)
	return string(body)
}

// Event returns the fields of the next event, with a comment under "". At the end it returns nil.
func (r *Reply) Event() map[string]string {
	fields := map[string]string{}
	for {
		line, err := r.lines.ReadString('\n')
		if err != nil {
			return nil
		}
		if line == "\n" {
			r.LastEventID = cmp.Or(fields["id"], r.LastEventID)
			return fields
		}
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		fields[name] = strings.TrimPrefix(value, " ")
	}
}

// Next returns the next message.
func (r *Reply) Next() *protocol.Message {
	r.t.Helper()
	var data string
	if !r.IsStream() {
		data = r.Body()
	}
	for data == "" {
		event := r.Event()
		require.NotNil(r.t, event, "the reply (status %d) ended", r.Status)
		data = event["data"]
	}
	message, err := protocol.Parse([]byte(data))
	require.NoError(r.t, err, "%.500s", data)
	return message
}

// Response skips to the response.
func (r *Reply) Response() *protocol.Message {
	r.t.Helper()
	for {
		if message := r.Next(); message.IsResponse() {
			return message
		}
	}
}

// Result returns the result of a response that must not be an error.
func (r *Reply) Result() protocol.Object {
	r.t.Helper()
	response := r.Response()
	require.NoError(r.t, response.Err())
	return response.Result
}

// Text returns the first text of a tool's result.
func (r *Reply) Text() string {
	r.t.Helper()
	for content := range protocol.Elements(r.Result().Get("content")) {
		return protocol.Object(content).Text("text")
	}
	return ""
}
