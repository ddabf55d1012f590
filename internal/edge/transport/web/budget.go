package web

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/weft-mcp/weft/internal/edge/budget"
	"github.com/weft-mcp/weft/internal/listen"
	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// ReadTimeout is how long a client may take to send one message, and so hold its share.
	ReadTimeout = 2 * time.Minute
	// roomWait is how long the rest of a message waits, unread, for its user to have room.
	roomWait = 30 * time.Second
)

// ErrBodyBudget refuses a message for which there is no room.
var ErrBodyBudget = protocol.Failuref(protocol.Overloaded, "this edge has no room for the request beside your other large ones; try again shortly")

// costOf returns about what a request takes while it runs, without its body.
func costOf(r *http.Request) int {
	const fieldOverhead = 64
	size := listen.ConnectionBytes + len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + fieldOverhead
		}
	}
	return size
}

type part = [budget.FreeRequest]byte

var freeParts = sync.Pool{New: func() any { return new(part) }}

// Reader reads the messages of one user.
type Reader struct {
	Requests budget.Messages
	User     string
	// OnSecondPart, if set, is called when a message turns out to need room.
	OnSecondPart func()
}

// Read reads a message of a declared size or, if that is negative, of an unknown one. It takes room as the bytes arrive,
// so that a message costs what it carries. It stops soon after the limit of a message. The lease, which may be nil, must be released.
func (r Reader) Read(ctx context.Context, from io.Reader, declared int) (message []byte, lease *share.Lease, err error) {
	if declared >= 0 && declared <= budget.FreeRequest {
		message = make([]byte, declared)
		_, err = io.ReadFull(from, message)
		return message, nil, err
	}
	parts := make([]*part, 0, 4)
	defer func() {
		for _, p := range parts {
			freeParts.Put(p)
		}
	}()
	size := 0
	for size <= protocol.MaxMessageSize && err == nil {
		if size < len(parts)*budget.FreeRequest {
			var n int
			n, err = from.Read(parts[len(parts)-1][size%budget.FreeRequest:])
			size += n
			continue
		}
		if size > 0 {
			lease, err = r.grow(ctx, lease, size, declared)
		}
		next, _ := freeParts.Get().(*part)
		parts = append(parts, next)
	}
	if err != nil && err != io.EOF { //nolint:errorlint // A reader's own end is io.EOF itself. One that wraps it has failed.
		lease.Release()
		return nil, nil, err
	}
	message = make([]byte, 0, size)
	for _, p := range parts {
		message = append(message, p[:min(len(p), size-len(message))]...)
	}
	return message, lease, nil
}

// grow makes a lease cover one more part than the size so far. A message of unknown size changes pools when it becomes large.
func (r Reader) grow(ctx context.Context, lease *share.Lease, size, declared int) (*share.Lease, error) {
	more := budget.FreeRequest
	if lease == nil && r.OnSecondPart != nil {
		r.OnSecondPart()
	}
	if lease == nil || declared < 0 && size == budget.Large {
		defer lease.Release()
		pool := r.Requests.Pool(declared)
		if declared < 0 {
			pool = r.Requests.Pool(size + 1)
		}
		lease, more = new(pool.Lease(r.User)), size
	}
	if lease.TryGrow(more) {
		return lease, nil
	}
	ctx, cancel := context.WithTimeout(ctx, roomWait)
	defer cancel()
	if lease.Grow(ctx, more) != nil {
		return lease, ErrBodyBudget
	}
	return lease, nil
}
