package catalog

import (
	"regexp"
	"strings"

	"github.com/yosida95/uritemplate/v3"
)

// template matches the URIs of a resource template.
type template struct {
	// strict follows RFC 6570. It is nil for a template that does not parse.
	strict *regexp.Regexp
	// literals is the text before, between and after the variables, in lower case.
	literals []string
}

var variable = regexp.MustCompile(`\{[^{}]*\}`)

func newTemplate(text string) *template {
	t := &template{literals: variable.Split(strings.ToLower(text), -1)}
	if parsed, err := uritemplate.New(text); err == nil {
		t.strict = parsed.Regexp()
	}
	return t
}

// Matches reports whether the entry is a template that covers the URI.
func (e *Entry) Matches(uri string) bool {
	return e.template != nil && e.template.strict != nil && e.template.strict.MatchString(uri)
}

// Resembles is Matches with any text for each variable, and in any case. Servers take more than RFC 6570
// allows: users://ann@example.com for users://{email}, a path for {path*}, a variable named {user-id}.
func (e *Entry) Resembles(uri string) bool {
	if e.template == nil || e.template.literals[0] == "" {
		return false
	}
	literals := e.template.literals
	rest, ok := strings.CutPrefix(strings.ToLower(uri), literals[0])
	if !ok || len(literals) == 1 {
		return ok && rest == ""
	}
	for _, literal := range literals[1 : len(literals)-1] {
		_, rest, ok = strings.Cut(rest, literal)
		if !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, literals[len(literals)-1])
}

// Claim is equal for two resources or templates that stand for the same URIs, as db://{id} and db://{key} do.
func (e *Entry) Claim() string {
	if e.template == nil {
		return e.Name
	}
	return strings.Join(e.template.literals, "{}")
}
