// Package config reads the mcpServers files of MCP clients.
package config

import (
	"cmp"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/weft-mcp/weft/internal/redact"
	"github.com/weft-mcp/weft/protocol"
)

// The values of Entry.Type. The empty one lets a remote server's answers decide.
const (
	Stdio = "stdio"
	HTTP  = "http"
	SSE   = "sse"
)

// Entry says how to host one server. It is plain data, so two can be compared.
// A zero field stands for the default.
type Entry struct {
	Service string
	Type    string

	Command string
	Args    []string
	Env     map[string]string
	Dir     string
	// NamesDir says that Dir is no default, which makes it a grant in the sandbox.
	NamesDir bool
	// InheritEnv holds patterns for the names of the worker's variables that the server gets too.
	InheritEnv []string
	Sandbox    Sandbox

	URL     string
	Headers map[string]string
	OAuth   OAuth

	Isolation string
	Protocol  string
	// Roots, unless nil, are the file URIs that answer for clients. ClientRoots passes on their own.
	Roots       []string
	ClientRoots bool
	// Allow, unless nil, and Deny are regular expressions.
	Allow, Deny []string
	// Only and Hidden are regular expressions too, made from clients' own keys. A tool must match one of each list in Only.
	Only         [][]string
	Hidden       []string
	PartlyHidden []PartlyHidden
	// NamedTools are the names in the entry's own lists, each with the regular expressions that it stands for.
	NamedTools map[string][]string
	Tasks      protocol.TaskModes

	Timeout, StartTimeout, IdleTimeout time.Duration
	MaxProcesses                       int

	// Variables are the values that came from the worker's environment, and may be secrets.
	Variables []string
	// SecretVariables are the credentials among them and their defaults, by the names of their variables.
	SecretVariables []string
}

// PartlyHidden hides the tools that match one of Hidden and none of Except, which are regular expressions.
type PartlyHidden struct{ Hidden, Except []string }

// defaultSilence is how long a call may go without progress if its entry has no timeout.
const defaultSilence = 5 * time.Minute

// CallTimeout returns the entry's timeout, or else the default for a silent call.
func (e *Entry) CallTimeout() time.Duration { return cmp.Or(e.Timeout, defaultSilence) }

// OAuth names a client that is registered with a remote server's authorization server.
type OAuth struct {
	ClientID, ClientSecret string
	// Issuer and TokenURL, if set, say which authorization server that is.
	Issuer, TokenURL string
	// MetadataURL is the address of a client id metadata document.
	MetadataURL  string
	RedirectURI  string
	CallbackPort int
	Scopes       []string
}

// fieldError is a problem with one key of an entry.
type fieldError struct{ key, problem string }

func (e *fieldError) Error() string { return fmt.Sprintf("%q %s", redact.Name(e.key), e.problem) }

func badField(key, format string, args ...any) error {
	return &fieldError{key, fmt.Sprintf(format, args...)}
}

var headerName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")

// Check fails for an entry that cannot be hosted. Its errors quote no value that may be a secret.
func (e *Entry) Check() error {
	if err := protocol.CheckServiceName(e.Service); err != nil {
		return err
	}
	switch {
	case e.Command == "" && e.URL == "":
		return badField("command", `or "url" must be set`)
	case e.Command != "" && e.URL != "":
		return badField("url", `and "command" cannot both be set`)
	case e.Type != "" && (e.Type == Stdio) != (e.Command != ""):
		return badField("type", `is %q, which does not go with its "command" or "url"`, e.Type)
	case !slices.Contains([]string{"", "auto", "shared", "user", "session"}, e.Isolation):
		return badField("isolation", "must be auto, shared, user or session, not %.40q", redact.Name(e.Isolation))
	case !slices.Contains([]string{"", "auto", "legacy", "modern"}, e.Protocol):
		return badField("protocol", "must be auto, legacy or modern, not %.40q", redact.Name(e.Protocol))
	case e.Isolation == "shared" && e.IsPerCaller():
		return badField("isolation", "cannot be shared in an entry that uses ${user.id}")
	case strings.Contains(e.Command, userMark):
		return badField("command", "cannot use ${user.id}")
	case strings.Contains(e.OAuth.ClientID+e.OAuth.ClientSecret+e.OAuth.MetadataURL+strings.Join(e.OAuth.Scopes, ""), userMark):
		return badField("oauth", "cannot use ${user.id}, since all users share one sign-in")
	case e.Timeout < 0:
		return badField("timeout", "cannot be negative")
	case e.OAuth.ClientID == "" && e.OAuth.ClientSecret != "":
		return badField("oauth", `has a "client_secret" and no "client_id"`)
	}
	for key, patterns := range map[string][]string{"allow": e.Allow, "deny": e.Deny} {
		for _, pattern := range patterns {
			if _, err := regexp.Compile(pattern); err != nil {
				return badField(key, "must hold regular expressions: %v", err)
			}
		}
	}
	if err := e.Tasks.Check(); err != nil {
		return badField("tasks", "is wrong: %v", err)
	}
	if err := e.checkSandbox(); err != nil {
		return err
	}
	return e.checkRemote()
}

func (e *Entry) checkRemote() error {
	if e.URL == "" {
		return nil
	}
	one, err := url.Parse(e.For("a").URL)
	if err != nil || one.Scheme != "http" && one.Scheme != "https" || one.Host == "" {
		return badField("url", "must be a URL that starts with http:// or https://")
	}
	if other, err := url.Parse(e.For("b").URL); err != nil || other.Host != one.Host || other.User.String() != one.User.String() {
		return badField("url", "can use ${user.id} only in its path or query")
	}
	for key, address := range map[string]string{"issuer": e.OAuth.Issuer, "token_url": e.OAuth.TokenURL} {
		if address != "" && (asURL(address).Host == "" || strings.Contains(address, userMark)) {
			return badField("oauth", "needs a URL as its %q, with no ${user.id}", key)
		}
	}
	if document := asURL(e.OAuth.MetadataURL); e.OAuth.MetadataURL != "" && (document.Scheme != "https" || len(document.Path) < 2 || document.User != nil || document.Fragment != "") {
		return badField("oauth", `needs an https URL with a path, and no user or fragment, as its "client_metadata_url"`)
	}
	for name, value := range e.For("a").Headers {
		if !headerName.MatchString(name) || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }) {
			return badField("headers", "has an invalid name, or a line break in the value, at %.40q", redact.Name(name))
		}
	}
	return nil
}

// SetRoots takes "none", "client", or paths, of which relative ones start at dir.
func (e *Entry) SetRoots(values []string, dir string) {
	switch strings.Join(values, "\n") {
	case "none":
	case "client":
		e.ClientRoots = true
	default:
		e.Roots = []string{}
		for _, root := range values {
			if !strings.HasPrefix(root, "file://") {
				path := "/" + strings.TrimPrefix(filepath.ToSlash(resolve(root, dir)), "/")
				root = strings.ReplaceAll((&url.URL{Scheme: "file", Path: path}).String(), url.PathEscape(userMark), userMark)
			}
			e.Roots = append(e.Roots, root)
		}
	}
}

// RootsAnswer returns what makes the result of roots/list for a user, or nil if the entry lists no roots.
func (e *Entry) RootsAnswer() func(user string) protocol.Object {
	if e.Roots == nil {
		return nil
	}
	return func(user string) protocol.Object {
		var roots [][]byte
		for _, uri := range e.For(user).Roots {
			roots = append(roots, protocol.Object(nil).WithText("uri", uri))
		}
		return protocol.Object(nil).With("roots", protocol.Array(roots))
	}
}
