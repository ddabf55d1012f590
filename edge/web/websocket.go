package web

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

	"github.com/weft-mcp/weft/edge/duplex"
	"github.com/weft-mcp/weft/protocol"
)

func serveWebSocket(r *request) {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		r.w.Header().Set("Upgrade", "websocket")
		refuse(r.w, http.StatusUpgradeRequired, nil, protocol.Errorf(protocol.CodeInvalidRequest,
			"this is a WebSocket endpoint: connect with ws:// or wss://, or use mcp in place of ws for Streamable HTTP"))
		return
	}
	// The guard has checked the Origin, by the same rules as for every other transport.
	conn, err := websocket.Accept(r.w, r.Request, &websocket.AcceptOptions{Subprotocols: []string{"mcp"}, InsecureSkipVerify: true})
	if err != nil {
		r.edge.Rejected(&r.caller, nil, err) // Accept has answered.
		return
	}
	conn.SetReadLimit(protocol.MaxMessageSize)
	// The HTTP server neither waits for this connection nor closes it; the hub does.
	r.serveLink(context.WithoutCancel(r.Context()), &socketLink{conn: conn})
}

// socketLink implements duplex.Link.
type socketLink struct{ conn *websocket.Conn }

func (l *socketLink) Read(ctx context.Context) ([]byte, error) {
	_, message, err := l.conn.Read(ctx)
	if errors.Is(err, websocket.ErrMessageTooBig) {
		return nil, protocol.ErrTooLarge // The library has told the client, with the status 1009.
	}
	if err != nil {
		// An io.EOF in its chain would say that the client is still reading.
		return nil, fmt.Errorf("the WebSocket has closed: %s", err.Error())
	}
	return message, nil
}

func (l *socketLink) Write(ctx context.Context, messages [][]byte) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(stallTimeout, cancel)
	defer stalled.Stop()
	for _, message := range messages {
		if err := l.writeMessage(ctx, message, stalled); err != nil {
			return err
		}
	}
	return nil
}

// writeMessage sends a large message in fragments, to tell a slow client from one that has stopped.
func (l *socketLink) writeMessage(ctx context.Context, message []byte, stalled *time.Timer) error {
	if !utf8.Valid(message) {
		// A client must close the whole connection over such text. Over HTTP it would decode it just like this.
		message = bytes.ToValidUTF8(message, []byte("\uFFFD"))
	}
	if len(message) <= writePart {
		return l.conn.Write(ctx, websocket.MessageText, message)
	}
	writer, err := l.conn.Writer(ctx, websocket.MessageText)
	if err != nil {
		return err
	}
	for part := range slices.Chunk(message, writePart) {
		if _, err := writer.Write(part); err != nil {
			return err
		}
		stalled.Reset(stallTimeout)
	}
	return writer.Close()
}

func (l *socketLink) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	return l.conn.Ping(ctx)
}

func (l *socketLink) Close(ctx context.Context, cause error) {
	defer context.AfterFunc(ctx, func() { _ = l.conn.CloseNow() })()
	status := websocket.StatusPolicyViolation
	if errors.Is(cause, duplex.ErrStopping) {
		status = websocket.StatusServiceRestart
	}
	const longestReason = 120
	reason := cause.Error()
	_ = l.conn.Close(status, strings.ToValidUTF8(reason[:min(len(reason), longestReason)], ""))
}
