package web

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/weft-mcp/weft/protocol"
)

const (
	// bodyBudget bounds the large request bodies in memory. Others wait their turn, unread.
	bodyBudget = 192 << 20
	largeBody  = 256 << 10
	budgetWait = 30 * time.Second
	// readTimeout is how long a client may take to send a body.
	readTimeout = 2 * time.Minute
)

// readJSON returns the validated body, and a function that returns its share of
// the budget. If there is none to return, it has answered the request.
func (r *request) readJSON() (body []byte, release func(), ok bool) {
	if contentType := r.Header.Get("Content-Type"); contentType != "application/json" {
		// A page of another origin can POST any other type, or none, with no preflight.
		if mediaType, _, _ := mime.ParseMediaType(contentType); mediaType != "application/json" && (contentType != "" || r.Header.Get("Origin") != "") {
			refuse(r.w, http.StatusUnsupportedMediaType, nil, protocol.Errorf(protocol.CodeInvalidRequest, "the Content-Type must be application/json"))
			return nil, nil, false
		}
	}
	body, share, err := r.readBody()
	release = func() {
		if share > 0 {
			r.server.bodies.Release(share)
		}
	}
	if err == nil {
		body, err = protocol.Validate(body)
	}
	if err != nil {
		release()
		r.refuse(nil, err)
		return nil, nil, false
	}
	return body, release, true
}

func (r *request) readBody() (body []byte, share int64, err error) {
	if r.ContentLength > protocol.MaxMessageSize {
		return nil, 0, protocol.ErrTooLarge
	}
	controller := http.NewResponseController(r.w)
	_ = controller.SetReadDeadline(time.Now().Add(readTimeout))
	if r.ContentLength >= 0 {
		if share, err = r.reserve(r.ContentLength); err != nil {
			return nil, 0, err
		}
		body = make([]byte, r.ContentLength)
		_, err = io.ReadFull(r.Body, body)
	} else if body, err = io.ReadAll(io.LimitReader(r.Body, largeBody+1)); err == nil && len(body) > largeBody {
		if share, err = r.reserve(protocol.MaxMessageSize); err != nil {
			return nil, 0, err
		}
		var rest []byte
		rest, err = io.ReadAll(io.LimitReader(r.Body, protocol.MaxMessageSize+1-int64(len(body))))
		body = append(body, rest...)
	}
	if err != nil {
		return nil, share, protocol.Errorf(protocol.CodeParse, "cannot read the body: %v", err)
	}
	_ = controller.SetReadDeadline(time.Time{})
	return body, share, nil
}

func (r *request) reserve(size int64) (int64, error) {
	if size <= largeBody {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), budgetWait)
	defer cancel()
	if err := r.server.bodies.Acquire(ctx, size); err != nil {
		return 0, errors.Join(protocol.Failuref(protocol.Overloaded, "the edge is busy with other large requests; try again shortly"), err)
	}
	return size, nil
}
