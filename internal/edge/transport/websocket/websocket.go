// Package websocket is the transport that carries one JSON-RPC message in each WebSocket message.
package websocket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"

	"github.com/weft-mcp/weft/internal/edge/transport/duplex"
	"github.com/weft-mcp/weft/internal/edge/transport/web"
	"github.com/weft-mcp/weft/protocol"
)

// Serve upgrades a request, and serves the client until its connection ends.
func Serve(r *web.Request) {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		r.W.Header().Set("Upgrade", "websocket")
		web.WriteError(r.W, http.StatusUpgradeRequired, protocol.Errorf(protocol.CodeInvalidRequest,
			"this is a WebSocket endpoint: connect with ws:// or wss://, or use mcp in place of ws for Streamable HTTP"))
		return
	}
	// The guard has checked the Origin, by the same rules as for every other transport.
	conn, err := websocket.Accept(r.W, r.Request, &websocket.AcceptOptions{Subprotocols: []string{"mcp"}, InsecureSkipVerify: true})
	if err != nil {
		r.Edge.Recorder().Reject(&r.Caller, nil, err) // Accept has answered.
		return
	}
	conn.SetReadLimit(-1) // link has its own.
	// The HTTP server neither waits for this connection nor closes it; the hub does.
	r.ServeLink(context.WithoutCancel(r.Context()), newLink(conn, r.Reader()))
}

// link implements duplex.Link.
type link struct {
	conn   *websocket.Conn
	reader web.Reader
	// timeout runs while a message that holds room is being read.
	timeout *time.Timer
}

func newLink(conn *websocket.Conn, reader web.Reader) *link {
	l := &link{conn: conn, reader: reader}
	l.reader.OnSecondPart = func() { l.timeout = time.AfterFunc(web.ReadTimeout, func() { _ = conn.CloseNow() }) }
	return l
}

func (l *link) Read(ctx context.Context) ([]byte, error) {
	message, err := l.readMessage(ctx)
	if errors.Is(err, web.ErrBodyBudget) {
		return nil, err
	}
	if len(message) > protocol.MaxMessageSize {
		return nil, protocol.ErrTooLarge
	}
	if err != nil {
		// An io.EOF in its chain would say that the client is still reading.
		return nil, fmt.Errorf("the WebSocket has closed: %s", err.Error())
	}
	return message, nil
}

// readMessage holds a share of the budget while it reads a message. From then on its connection counts it.
func (l *link) readMessage(ctx context.Context) ([]byte, error) {
	_, reader, err := l.conn.Reader(ctx)
	if err != nil {
		return nil, err
	}
	message, lease, err := l.reader.Read(ctx, reader, -1)
	lease.Release()
	if l.timeout != nil {
		l.timeout.Stop()
	}
	return message, err
}

func (l *link) Write(ctx context.Context, messages [][]byte) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(web.StallTimeout, cancel)
	defer stalled.Stop()
	for _, message := range messages {
		if err := l.writeMessage(ctx, message, stalled); err != nil {
			return err
		}
	}
	return nil
}

// writeMessage sends a large message in fragments, to tell a slow client from one that has stopped.
func (l *link) writeMessage(ctx context.Context, message []byte, stalled *time.Timer) error {
	if !utf8.Valid(message) {
		// A client must close the whole connection over such text. Over HTTP it would decode it just like this.
		message = bytes.ToValidUTF8(message, []byte("\uFFFD"))
	}
	if len(message) <= web.WritePart {
		return l.conn.Write(ctx, websocket.MessageText, message)
	}
	writer, err := l.conn.Writer(ctx, websocket.MessageText)
	if err != nil {
		return err
	}
	for part := range slices.Chunk(message, web.WritePart) {
		if _, err := writer.Write(part); err != nil {
			return err
		}
		stalled.Reset(web.StallTimeout)
	}
	return writer.Close()
}

func (l *link) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, web.StallTimeout)
	defer cancel()
	return l.conn.Ping(ctx)
}

func (l *link) Close(ctx context.Context, cause error) {
	defer context.AfterFunc(ctx, func() { _ = l.conn.CloseNow() })()
	status := websocket.StatusPolicyViolation
	switch {
	case errors.Is(cause, duplex.ErrStopping):
		status = websocket.StatusServiceRestart
	case errors.Is(cause, protocol.ErrTooLarge):
		status = websocket.StatusMessageTooBig
	case errors.Is(cause, web.ErrBodyBudget):
		status = websocket.StatusTryAgainLater
	}
	const longestReason = 120
	reason := cause.Error()
	_ = l.conn.Close(status, strings.ToValidUTF8(reason[:min(len(reason), longestReason)], ""))
}
