package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/weft-mcp/weft/internal/loopback"
	"github.com/weft-mcp/weft/internal/oauthflow"
	"github.com/weft-mcp/weft/protocol"
)

const (
	loginTimeout = 10 * time.Minute
	// defaultRedirect has no port, since an issuer must take any for this host.
	defaultRedirect = "http://127.0.0.1/callback"
)

// Login has a person sign in, in answer to the server's 401, and stores the token. It writes instructions to out.
func (a *Account) Login(ctx context.Context, refusal *http.Response, out io.Writer) error {
	ctx, cancel := context.WithTimeoutCause(ctx, loginTimeout, fmt.Errorf("nobody signed in within %v", loginTimeout))
	defer cancel()
	listener, redirect, err := a.listen(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()

	signedIn, err := a.signIn(ctx, refusal, listener, redirect, out)
	if err != nil {
		return fmt.Errorf("cannot sign in to %s: %w", a.Name, err)
	}
	if _, err := a.update(ctx, func() (*oauthflow.Grant, error) { return signedIn, nil }); err != nil {
		return fmt.Errorf("cannot store the token: %w", err)
	}
	path, _ := a.file().Path() // It has just been written.
	_, err = fmt.Fprintf(out, "Signed in. The token is in %s, where running programs will find it.\n", path)
	return err
}

// listen opens the port that the browser comes back to.
func (a *Account) listen(ctx context.Context) (listener net.Listener, redirect string, err error) {
	address, err := url.Parse(cmp.Or(a.RedirectURI, defaultRedirect))
	if err != nil || address.Scheme != "http" || !loopback.Host(address.Hostname()) {
		if a.ClientID != "" || a.MetadataURL != "" {
			return nil, "", fmt.Errorf(`the "redirect_uri" of %s must be on this machine, such as http://localhost:7777/callback`, a.Name)
		}
		address, _ = url.Parse(defaultRedirect) // The entry's is another program's, and a client that Weft registers can have any.
	}
	listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), strconv.Itoa(a.CallbackPort))))
	if err != nil {
		return nil, "", err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	address.Host = net.JoinHostPort(address.Hostname(), port)
	return listener, address.String(), nil
}

func (a *Account) signIn(ctx context.Context, refusal *http.Response, listener net.Listener, redirect string, out io.Writer) (*oauthflow.Grant, error) {
	issuer, err := a.discover(ctx, refusal.Request.URL, oauthflow.ChallengeIn(refusal.Header))
	if err != nil {
		return nil, err
	}
	scopes := a.scopesAt(issuer, a.demands())
	client, err := flow.ClientAt(ctx, issuer, a.identity(), redirect, scopes)
	if err != nil {
		return nil, a.withAdvice(err, redirect)
	}
	attempt := issuer.Begin(client, redirect, scopes)
	_, _ = fmt.Fprintf(out, "To sign in to %s, open this address in a browser on this machine:\n\n%s\n\n", a.Name, attempt.Page)
	answer, err := awaitCallback(ctx, listener, attempt.State)
	if err != nil {
		return nil, err
	}
	if answer.Has("code") {
		if err := a.pinEndpoint(ctx, issuer.TokenEndpoint); err != nil {
			return nil, err
		}
	}
	signedIn, err := flow.Finish(ctx, attempt, answer)
	if refused, ok := errors.AsType[*oauthflow.Refusal](err); ok && refused.Code == "invalid_scope" {
		_ = a.demandsFile().Remove() // Otherwise one scope that the issuer does not know would fail every later sign-in too.
	}
	return signedIn, err
}

// withAdvice says how to give an issuer the kind of client that it takes.
func (a *Account) withAdvice(err error, redirect string) error {
	if a.CallbackPort == 0 {
		redirect = cmp.Or(a.RedirectURI, defaultRedirect)
	}
	switch {
	case errors.Is(err, oauthflow.ErrNeedsClientID):
		return fmt.Errorf(`%w; register one with the redirect URI %s, and set "client_id" in the entry's "oauth"`, err, redirect)
	case errors.Is(err, oauthflow.ErrNeedsMetadataURL):
		document := protocol.Object(protocol.Marshal(oauthflow.Describe(redirect))).WithText("client_id", "ADDRESS")
		return fmt.Errorf(`%w; publish %s at an https ADDRESS, and set "client_metadata_url" to that in the entry's "oauth"`, err, document)
	}
	return err
}

// awaitCallback takes only the request that has this sign-in's state, since any web page can reach the port.
func awaitCallback(ctx context.Context, listener net.Listener, state string) (url.Values, error) {
	answers := make(chan url.Values, 1)
	server := &http.Server{ReadHeaderTimeout: oauthflow.RequestTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("state") != state {
			http.Error(w, "This is not the sign-in that Weft is waiting for.", http.StatusBadRequest)
			return
		}
		_, _ = io.WriteString(w, "You can close this page, and go back to the terminal.\n")
		select {
		case answers <- r.URL.Query():
		default:
		}
	})}
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { _ = server.Serve(listener) })
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = server.Shutdown(ctx)
		_ = server.Close()
	}()
	select {
	case answer := <-answers:
		return answer, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
