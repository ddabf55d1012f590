// Package oauthflow is the client's side of MCP's authorization. It keeps nothing and talks to no person:
// each step returns plain data, which its caller may store, and continue from in another process.
//
//	Discover ─► Issuer ─┬─► ClientAt ─► Begin ─► Attempt ─(a person signs in)─► Finish ─► Grant ─► Refresh
//	                    └─► SignInAsClient ─► Grant
package oauthflow

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"
)

// RequestTimeout bounds each request.
const RequestTimeout = 30 * time.Second

// Flow makes the requests. Its errors hold no secret.
type Flow struct{ http *http.Client }

// New returns a flow that sends everything through the transport, which may refuse addresses.
func New(transport http.RoundTripper) *Flow {
	return &Flow{&http.Client{Timeout: RequestTimeout, Transport: withinOrigin{transport}}}
}

// forTokens returns the context by which package oauth2 finds the flow's client.
func (f *Flow) forTokens(ctx context.Context) context.Context {
	return context.WithValue(ctx, oauth2.HTTPClient, f.http)
}

// withinOrigin is the http.RoundTripper that lets no redirect take a token request, with its secrets, to another origin.
type withinOrigin struct{ next http.RoundTripper }

func (w withinOrigin) RoundTrip(request *http.Request) (*http.Response, error) {
	first := request
	for first.Response != nil {
		first = first.Response.Request
	}
	if first.Method == http.MethodGet || originOf(first.URL) == originOf(request.URL) {
		return w.next.RoundTrip(request)
	}
	if request.Body != nil {
		_ = request.Body.Close()
	}
	return nil, errors.New("the authorization server redirects to another host, which gets no secret")
}

// originOf spells an address's origin in one way.
func originOf(address *url.URL) string {
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[address.Scheme]
	return address.Scheme + "://" + strings.TrimSuffix(strings.ToLower(address.Host), defaultPort)
}

// Refusal is an issuer's answer that it grants nothing.
type Refusal struct {
	// Code is OAuth's, such as "invalid_scope".
	Code string
	text string
}

func (r *Refusal) Error() string { return "the authorization server answers " + r.text }

// withoutBody leaves out the body of a token endpoint's answer, which may repeat a secret.
func withoutBody(err error) error {
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return &Refusal{answer.ErrorCode, fmt.Sprintf("%d %.40q", answer.Response.StatusCode, answer.ErrorCode)}
	}
	return err
}
