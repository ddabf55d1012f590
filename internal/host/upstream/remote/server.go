// Package remote is a client of an MCP server at a URL: Streamable HTTP of either era, or HTTP+SSE.
package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/internal/host/upstream/peer"
	"github.com/weft-mcp/weft/internal/oauthflow"
	"github.com/weft-mcp/weft/internal/redact"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

// Transport says how a server is reached.
type Transport int

// The transports. Detect tries Streamable, and then SSE.
const (
	Detect Transport = iota
	Streamable
	SSE
)

// Authorizer supplies a bearer token. Its methods are called concurrently.
type Authorizer interface {
	// Token returns the current token, or "" if there is none.
	Token(ctx context.Context) string
	// Renew takes a 401 or a 403 for want of a scope, and the token that got it. It returns nil if another attempt may
	// do better, and otherwise what the operator must do.
	Renew(ctx context.Context, refusal *http.Response, token string) error
	// Tokens returns those that it has lately handed out, for redaction.
	Tokens() *redact.Secrets
}

// Server says where a server is, and what it must be sent.
type Server struct {
	// Name is the entry's, for messages.
	Name string
	// User is the one for whom URL and Headers are filled in.
	User      string
	URL       *url.URL
	Transport Transport
	Headers   map[string]string
	// Authorizer is not used if Headers or URL hold an authorization.
	Authorizer Authorizer
	// Secrets are blanked in the body of a failure before that is cut, after which they might not match.
	Secrets *redact.Secrets

	// A Client sets these in its copy for one request.
	cookies *cookies
	caller  string
}

// connections are shared by all servers. The default keeps only two for each host.
var connections = func() *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 1024, 256
	return transport
}()

// credentials is the http.RoundTripper that adds what only the server's own origin
// may see. Since it sees each hop alone, no redirect can carry that elsewhere.
type credentials struct {
	*Server
	token string
}

func (c credentials) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Del("Referer")
	if !c.isOwn(request.URL) {
		return connections.RoundTrip(request)
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	for name, value := range c.Headers {
		// The protocol's own headers depend on the request.
		name = http.CanonicalHeaderKey(name)
		if name == "Host" {
			request.Host = value
		} else if name == "User-Agent" || request.Header[name] == nil {
			request.Header.Set(name, value)
		}
	}
	if c.cookies == nil {
		return connections.RoundTrip(request)
	}
	for _, cookie := range c.cookies.get(c.caller, c.URL) {
		if _, err := request.Cookie(cookie.Name); err != nil { // One in Headers wins.
			request.AddCookie(cookie)
		}
	}
	response, err := connections.RoundTrip(request)
	if err == nil {
		c.cookies.set(c.caller, c.URL, response.Cookies())
	}
	return response, err
}

func (s *Server) isOwn(target *url.URL) bool {
	isUpgrade := target.Scheme == "https" && target.Port() == "" && s.URL.Port() == ""
	return strings.EqualFold(target.Host, s.URL.Host) && (target.Scheme == s.URL.Scheme || isUpgrade)
}

func (s *Server) hasOwnAuthorization() bool {
	for name := range s.Headers {
		if strings.EqualFold(name, "Authorization") {
			return true
		}
	}
	return s.URL.User != nil
}

// checkRedirect stops at a redirect that would turn a POST into a GET.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if next.Method != via[0].Method || len(via) > 10 {
		return http.ErrUseLastResponse
	}
	return nil
}

// Do sends one request, and sends it again if a refusal leads to a better token.
func (s *Server) Do(ctx context.Context, method, target string, header http.Header, body []byte) (*http.Response, error) {
	usesToken := s.Authorizer != nil && !s.hasOwnAuthorization()
	renewedAfter := map[int]bool{} // by status
	for {
		var token string
		if usesToken {
			token = s.Authorizer.Token(ctx)
		}
		response, err := s.send(ctx, credentials{s, token}, method, target, header, body)
		if err != nil || s.Authorizer == nil || !asksForToken(response, usesToken) {
			return response, err
		}
		switch {
		case !usesToken:
			err = errors.New(`it refuses the authorization in the entry's "headers" or "url"`)
		case renewedAfter[response.StatusCode]:
			err = fmt.Errorf("it refuses a new token; run: worker login %s", s.Name)
		case !s.isOwn(response.Request.URL):
			err = errors.New(`it redirects to another host, which gets no credentials; put that address in "url"`)
		default:
			err = s.Authorizer.Renew(ctx, response, token)
		}
		if err != nil {
			err = httpError{protocol.Failuref(protocol.Unavailable, "the server of the entry %q answers %d %s: %v",
				s.Name, response.StatusCode, http.StatusText(response.StatusCode), err), response.StatusCode, readErrorBody(response)}
		}
		_ = response.Body.Close()
		if err != nil {
			return nil, err
		}
		renewedAfter[response.StatusCode] = true
	}
}

func asksForToken(response *http.Response, usesToken bool) bool {
	return response.StatusCode == http.StatusUnauthorized ||
		response.StatusCode == http.StatusForbidden && usesToken && oauthflow.ChallengeIn(response.Header).LacksScope
}

func (s *Server) send(ctx context.Context, via credentials, method, target string, header http.Header, body []byte) (*http.Response, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the server's address is not a valid URL")
	}
	request.Header = header.Clone()
	request.Header.Set("User-Agent", userAgent)
	response, err := (&http.Client{Transport: via, CheckRedirect: checkRedirect}).Do(request)
	if err == nil {
		return response, nil
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err // A URL may hold a secret.
	}
	if !connected.Load() {
		return nil, downError{fmt.Errorf("%w: cannot reach the server: %w", host.ErrNotStarted, err)}
	}
	return nil, errBroken
}

var (
	userAgent = "weft/" + version.String()
	errBroken = downError{protocol.Failuref(protocol.OutcomeUnknown,
		"the connection to the server broke before its answer; the call may have taken effect, so check before you repeat it")}
)

// httpError adds to an error the answer that has caused it.
type httpError struct {
	error
	code int
	body []byte // not redacted
}

func (e httpError) Unwrap() error { return e.error }

// downError marks an error as peer.ErrServerDown, and keeps its text.
type downError struct{ error }

func (e downError) Unwrap() []error { return []error{e.error, peer.ErrServerDown} }

// maxErrorBody is how much of a failure's body is read.
const maxErrorBody = 1 << 20

func readErrorBody(response *http.Response) []byte {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // The status alone will do.
	return body
}

// statusError words a failure that is not in JSON-RPC.
func (s *Server) statusError(status int, body []byte) error {
	said := fmt.Sprintf("the server of the entry %q answers %d %s", s.Name, status, http.StatusText(status))
	redacted := s.Secrets.Text(string(body))
	if s.Authorizer != nil {
		redacted = s.Authorizer.Tokens().Text(redacted)
	}
	if text := strings.Join(strings.Fields(redacted), " "); text != "" && text[0] != '<' {
		said += fmt.Sprintf(" (%.200q)", text)
	}
	switch {
	case status == http.StatusTooManyRequests:
		return protocol.Failuref(protocol.RateLimited, "%s; the call did not run, so try again later", said)
	case status == http.StatusRequestEntityTooLarge:
		return protocol.Failuref(protocol.TooLarge, "%s; send less, or pass the data by reference", said)
	case status == http.StatusForbidden:
		return protocol.Failuref(protocol.Unavailable, "%s; its credentials may lack a right or a scope", said)
	case status < http.StatusBadRequest:
		return protocol.Errorf(protocol.CodeInvalidRequest, `%s; put the address that it redirects to in "url"`, said)
	case status < http.StatusInternalServerError:
		return protocol.Errorf(protocol.CodeInvalidRequest, "%s", said)
	case status == http.StatusNotImplemented:
		return protocol.Errorf(protocol.CodeInternal, "%s", said)
	}
	unknown := protocol.Failuref(protocol.OutcomeUnknown, "%s; the call may have taken effect, so check before you repeat it", said)
	if status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout {
		return downError{unknown}
	}
	return unknown
}
