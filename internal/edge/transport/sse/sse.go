// Package sse is the HTTP+SSE transport of 2024-11-05. A GET holds the stream, and
// posts go to the same path, at any edge, with the stream's address in the query.
package sse

import (
	"context"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/edge/transport/web"
	"github.com/weft-mcp/weft/protocol"
)

// Transport holds the streams of one edge.
type Transport struct {
	conn *bus.Conn
	// listener is the id at which other edges reach this one.
	listener string
	spares   sparePipes

	mu        sync.Mutex
	mailboxes map[string]*mailbox // by address; bounded by the hub's connections
}

// New returns a transport. Join must precede its first request.
func New() *Transport { return &Transport{mailboxes: map[string]*mailbox{}} }

// Join says where this edge is on the bus. That listener must give the pipes of other edges to TakePosts. Close must follow.
func (t *Transport) Join(conn *bus.Conn, listener string) { t.conn, t.listener = conn, listener }

// Close closes the pipes to other edges.
func (t *Transport) Close() { t.spares.close() }

// Serve answers one HTTP request.
func (t *Transport) Serve(r *web.Request) {
	address := r.URL.Query().Get("session")
	switch {
	case r.Method == http.MethodGet:
		t.holdStream(r)
	case r.Method == http.MethodPost && address != "":
		t.postToStream(r, address)
	default:
		// A client that tries Streamable HTTP first falls back on this status.
		r.W.Header().Set("Allow", http.MethodGet)
		web.WriteError(r.W, http.StatusMethodNotAllowed, protocol.Errorf(protocol.CodeInvalidRequest,
			"this is an HTTP+SSE endpoint: GET it first, or use mcp in place of sse for Streamable HTTP"))
	}
}

func (t *Transport) holdStream(r *web.Request) {
	box := t.openMailbox(senderOf(&r.Caller))
	defer t.removeMailbox(box)
	stream := &link{mailbox: box, w: r.W}
	// The URL is relative, so that it holds behind a proxy that adds a prefix.
	endpoint := path.Base(r.URL.Path)
	if strings.HasSuffix(r.URL.Path, "/") {
		endpoint = "./"
	}
	web.StartEvents(r.W)
	if stream.writeEvents(r.Context(), "event: endpoint\ndata: ", []byte(endpoint+"?session="+box.address)) == nil {
		r.ServeLink(r.Context(), stream)
	}
}

func (t *Transport) postToStream(r *web.Request, address string) {
	body, lease, ok := r.ReadJSON()
	if !ok {
		return
	}
	defer lease.Release()
	if err := t.post(r.Context(), address, senderOf(&r.Caller), body); err != nil {
		r.Refuse(nil, err)
		return
	}
	r.W.WriteHeader(http.StatusAccepted)
}

// link implements duplex.Link.
type link struct {
	*mailbox
	w http.ResponseWriter
}

func (l *link) Write(ctx context.Context, messages [][]byte) error {
	return l.writeEvents(ctx, "event: message\ndata: ", messages...)
}

func (l *link) Ping(ctx context.Context) error {
	return l.writeEvents(ctx, ": ", []byte("keep-alive"))
}

func (l *link) Close(context.Context, error) {}

func (l *link) writeEvents(ctx context.Context, fields string, events ...[]byte) error {
	controller := http.NewResponseController(l.w)
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = controller.SetWriteDeadline(time.Now())
	})
	// The writer keeps its first error, which Flush then returns.
	for _, data := range events {
		_, _ = io.WriteString(web.PacedWriter{W: l.w}, fields)
		_, _ = web.PacedWriter{W: l.w}.Write(data)
		_, _ = io.WriteString(l.w, "\n\n")
	}
	err := controller.Flush()
	if !stop() {
		<-interrupted // The response must not be touched after its handler has returned.
		return context.Cause(ctx)
	}
	_ = controller.SetWriteDeadline(time.Time{})
	return err
}
