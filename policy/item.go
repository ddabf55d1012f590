package policy

import (
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-mcp/weft/internal/words"
	"github.com/weft-mcp/weft/protocol"
)

// Item is what a rule is about: a tool, a prompt, a resource, a server's own
// method or, with no Name, a service as such.
type Item struct {
	Service string
	// Name is the server's own name, URI or method.
	Name   string
	Effect Effect
}

// Effect is what is known of whether an item changes anything.
type Effect int

// The effects.
const (
	Writes      Effect = iota // a tool whose annotations say so, or a method that the fabric does not know
	Unannotated               // a tool that says nothing
	Reads                     // a tool with readOnlyHint, a prompt, or a service as such
	ReadsURI                  // a resource or a template
)

// names returns each spelling of the item that must pass the rules. A server may
// decode a URI and resolve its dots, so what it would then read counts too.
func (i Item) names() []string {
	names := []string{protocol.FullName(i.Service, i.Name)}
	if i.Effect != ReadsURI {
		return names
	}
	if plain := plainURI(i.Name); plain != i.Name {
		names = append(names, protocol.FullName(i.Service, plain))
	}
	return names
}

var escape = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)

func plainURI(uri string) string {
	// URL parsers drop these characters, and the query and fragment are no part of what is named.
	uri = strings.TrimFunc(strings.NewReplacer("\t", "", "\n", "", "\r", "").Replace(uri), func(r rune) bool { return r <= ' ' })
	if end := strings.IndexAny(uri, "?#"); end >= 0 {
		uri = strings.TrimSuffix(uri[:end], "{") // A template's query begins with "{?".
	}
	uri = escape.ReplaceAllStringFunc(uri, func(escaped string) string {
		decoded, _ := url.PathUnescape(escaped)
		return decoded
	})
	scheme, rest, ok := strings.Cut(strings.ReplaceAll(uri, `\`, "/"), ":")
	if scheme = strings.ToLower(scheme); !ok || !strings.HasPrefix(rest, "/") {
		return uri
	}
	var authority string
	if afterSlashes, ok := strings.CutPrefix(rest, "//"); ok {
		host, _, _ := strings.Cut(afterSlashes, "/")
		authority, rest = "//"+host, afterSlashes[len(host):]
	}
	if scheme == "file" && (authority == "" || strings.EqualFold(authority, "//localhost")) {
		authority = "//"
	}
	if rest != "" {
		isDirectory := strings.HasSuffix(rest, "/")
		if rest = path.Clean(rest); isDirectory && rest != "/" {
			rest += "/"
		}
	}
	return scheme + ":" + authority + rest
}

var (
	readingVerbs = strings.Fields("get list read search find describe show count view lookup")
	// Any of these, anywhere in the name, overrules the verb: get_or_create, find_and_replace.
	writingWords = strings.Fields("and or then add clear create delete drop exec execute insert kill move put remove " +
		"replace reset run send set update upsert write")
)

func looksReadOnly(name string) bool {
	parts := words.Split(name)
	return len(parts) > 0 && slices.Contains(readingVerbs, parts[0]) &&
		!slices.ContainsFunc(parts, func(word string) bool { return slices.Contains(writingWords, word) })
}
