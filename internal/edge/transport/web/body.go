package web

import (
	"errors"
	"mime"

	"github.com/weft-mcp/weft/internal/share"
	"github.com/weft-mcp/weft/protocol"
)

// ReadJSON returns the validated body, and its lease, which may be nil and must be released.
// If there is no body to return, it has answered the request.
func (r *Request) ReadJSON() (body []byte, lease *share.Lease, ok bool) {
	if contentType := r.Header.Get("Content-Type"); contentType != "application/json" {
		// A page of another origin can POST any other type, or none, with no preflight.
		if mediaType, _, _ := mime.ParseMediaType(contentType); mediaType != "application/json" && (contentType != "" || r.Header.Get("Origin") != "") {
			r.Refuse(nil, errNotJSON)
			return nil, nil, false
		}
	}
	body, lease, err := r.readBody()
	if err == nil {
		body, err = protocol.Validate(body)
	}
	if err != nil {
		lease.Release()
		r.Refuse(nil, err)
		return nil, nil, false
	}
	return body, lease, true
}

func (r *Request) readBody() ([]byte, *share.Lease, error) {
	if r.ContentLength > protocol.MaxMessageSize {
		return nil, nil, protocol.ErrTooLarge
	}
	body, lease, err := r.Reader().Read(r.Context(), r.Body, int(r.ContentLength))
	if err == nil && r.window > 0 {
		r.Edge.Budget().Leave(r.Caller.Identity.User, r.window)
		r.window = 0
	}
	if err != nil && !errors.Is(err, ErrBodyBudget) {
		err = protocol.Errorf(protocol.CodeParse, "cannot read the body: %v", err)
	}
	return body, lease, err
}
