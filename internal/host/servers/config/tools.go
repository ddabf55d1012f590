package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/weft-mcp/weft/internal/redact"
)

// The keys by which clients narrow the tools of one entry. Case, "_" and "-" do not count.
var (
	hidingKeys  = []string{"disabledTools", "excludeTools", "excludedTools", "disallowedTools", "blockedTools", "deniedTools"}
	listingKeys = []string{"includeTools", "includedTools", "enabledTools", "allowedTools", "availableTools", "tools"}
)

// A plain key that Weft does not know restricts something if it has a word of each of these.
var (
	restricting = regexp.MustCompile(`allow|deny|denied|block|disabl|exclu|inclu|filter|restrict|forbid|whitelist|blacklist|hid[de]|only|permi`)
	restricted  = regexp.MustCompile(`tool|prompt|resource|permission|readonly|^(allow|deny|block|white|black)list$|^(in|ex)cluded?$|^(allowed|denied|blocked)$`)
	// approving keys only spare a client's user a question.
	approving = regexp.MustCompile(`always|auto`)
)

const cannotEnforce = `looks like a restriction, which Weft cannot enforce; say it with "allow" or "deny" in the entry, and remove it`

func isSwitchedOff(value hujson.Value) bool { return written(value) == "false" }

// readClientKey takes an entry's key that is none of Weft's. It ignores those that restrict nothing.
func (r *reader) readClientKey(e *Entry, key string, value hujson.Value) {
	plain := plainKey(key)
	isKey := func(known string) bool { return plainKey(known) == plain }
	switch {
	case isComment(key), isHeaderKey(plain), r.readCodexKey(e, key, value), r.readCopilotKey(e, key, value):
	case key == "tools" && r.isCodex && isTableOfTables(value):
		r.readToolTable(e, value)
	case suppliesCredential(plain, value):
		r.fail(key, value, cannotSupply)
	case slices.ContainsFunc(hidingKeys, isKey):
		r.readHiddenTools(e, key, value)
	case slices.ContainsFunc(listingKeys, isKey):
		r.readListedTools(e, key, value)
	case slices.ContainsFunc(enablingKeys, isKey):
		if written(value) != "true" {
			r.fail(key, value, "must be true or false")
		}
	default:
		for _, known := range slices.Concat(hidingKeys, listingKeys, enablingKeys) {
			if isNear(plain, plainKey(known)) {
				r.fail(key, value, "is unknown; did you mean %q?", known)
			}
		}
		if readsLikeRestriction(plain, value) {
			r.fail(key, value, cannotEnforce)
		}
		r.refuseNested(key, value, placeOf(plain, place{}))
	}
}

func readsLikeRestriction(plain string, value hujson.Value) bool {
	if plain == "readonly" || strings.Contains(plain, "sandbox") {
		return !isSwitchedOff(value)
	}
	return restricting.MatchString(plain) && restricted.MatchString(plain) && !approving.MatchString(plain)
}

// place is what the keys around a nested member say about it.
type place struct{ isAboutTools, isApproving bool }

func placeOf(plain string, outer place) place {
	return place{outer.isAboutTools || strings.Contains(plain, "tool"), outer.isApproving || approving.MatchString(plain)}
}

// refuseNested fails an entry that has a restriction at any depth of an object that Weft does not read.
// It is not honoured, since the object may give it another meaning.
func (r *reader) refuseNested(outermost string, value hujson.Value, at place) {
	if value.Value.Kind() == '[' {
		for _, element := range elementsOf(value) {
			r.refuseNested(outermost, element, at)
		}
	}
	for _, member := range membersOf(value) {
		key, plain := keyOf(member), plainKey(keyOf(member))
		isUnread := plain == "headers" && !isEmpty(member.Value) && !slices.Contains(requestKeys, outermost)
		if isUnread || plain != "headers" && slices.Contains(optionKeys, outermost) && !isComment(key) && suppliesCredential(plain, member.Value) {
			r.fail(outermost, member.Value, cannotSupply)
		}
		if isComment(key) || plain == "env" || plain == "headers" || member.Value.Value.Kind() == 'n' {
			continue
		}
		if at.restricts(plain, member.Value) {
			r.fail(key, member.Value, "looks like a restriction, which Weft does not read inside %q; move it into the entry itself, or remove it", redact.Name(outermost))
		}
		r.refuseNested(outermost, member.Value, placeOf(plain, at))
	}
}

func (at place) restricts(plain string, value hujson.Value) bool {
	isLike := func(known string) bool { return isNear(plain, plainKey(known)) }
	switch {
	case plain == "deny" || slices.ContainsFunc(hidingKeys, isLike):
		return true
	case at.isApproving:
		return false
	case at.isAboutTools && (restricting.MatchString(plain) && !approving.MatchString(plain) || slices.ContainsFunc(enablingKeys, isLike)):
		return true
	}
	return plain == "allow" || slices.ContainsFunc(listingKeys, isLike) && plain != "tool" || readsLikeRestriction(plain, value)
}

// unqualified returns the globs that a name in an entry's list stands for if it begins with that entry's server.
// A wildcard never stands for the server here, or "*db*" would name every tool of the server "db".
func (r *reader) unqualified(name string) (globs []string) {
	for _, server := range r.serverNames() {
		if name == "mcp__"+server || name == "@"+server {
			return []string{"*"}
		}
		for _, form := range qualifiers {
			if glob, ok := strings.CutPrefix(name, strings.Replace(form, "%", server, 1)); ok && !slices.Contains(globs, glob) {
				globs = append(globs, glob)
			}
		}
	}
	return globs
}

func (r *reader) readHiddenTools(e *Entry, key string, value hujson.Value) {
	for _, element := range elementsOf(value) {
		name := widen(r.word(key, element))
		r.checkName(key, element, name)
		before := len(e.Hidden)
		e.Hidden = append(e.Hidden, globPattern(name))
		if strings.HasPrefix(name, "mcp__") || strings.HasPrefix(name, "*__") {
			e.hide(r.toolsIn(name, qualifiers...))
		} else {
			e.hide(r.unqualified(name))
		}
		e.noteName(name, e.Hidden[before:])
	}
}

func (r *reader) readListedTools(e *Entry, key string, value hujson.Value) {
	patterns := []string{}
	for _, element := range elementsOf(value) {
		name := r.word(key, element)
		if plainKey(key) == "includetools" {
			name, _, _ = strings.Cut(name, "(") // Gemini CLI takes "name(anything)" for the name.
		}
		r.checkName(key, element, name)
		before := len(patterns)
		for _, glob := range append(r.unqualified(name), name) {
			patterns = append(patterns, globPattern(glob))
		}
		e.noteName(name, patterns[before:])
	}
	e.Only = append(e.Only, patterns)
}

func (e *Entry) noteName(name string, patterns []string) {
	if e.NamedTools == nil {
		e.NamedTools = map[string][]string{}
	}
	e.NamedTools[name] = append(e.NamedTools[name], patterns...)
}

// UnmatchedNames returns the names and patterns in the entry's own lists that match none of the server's tools.
func (e *Entry) UnmatchedNames(tools []string) (names []string) {
	named := maps.Collect(maps.All(e.NamedTools))
	for _, pattern := range slices.Concat(e.Allow, e.Deny) {
		named[pattern] = append(slices.Clip(named[pattern]), pattern)
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if !slices.ContainsFunc(tools, matcher(named[name])) {
			names = append(names, name)
		}
	}
	return names
}

// NarrowsTools reports whether the entry may hide a tool.
func (e *Entry) NarrowsTools() bool {
	return e.Allow != nil || len(e.Deny)+len(e.Only)+len(e.Hidden)+len(e.PartlyHidden) > 0
}

// ToolFilter returns what reports whether all of the entry's lists let a tool through. The entry must have passed Check.
func (e *Entry) ToolFilter() func(tool string) bool {
	isHidden := matcher(slices.Concat(e.Deny, e.Hidden))
	var lists []func(string) bool
	for _, patterns := range e.Only {
		lists = append(lists, matcher(patterns))
	}
	for _, rule := range e.PartlyHidden {
		isNamed, isException := matcher(rule.Hidden), matcher(rule.Except)
		lists = append(lists, func(tool string) bool { return !isNamed(tool) || isException(tool) })
	}
	if e.Allow != nil { // An empty one allows nothing.
		lists = append(lists, matcher(e.Allow))
	}
	return func(tool string) bool {
		return !isHidden(tool) && !slices.ContainsFunc(lists, func(isListed func(string) bool) bool { return !isListed(tool) })
	}
}

// matcher returns what reports whether any of the regular expressions matches.
func matcher(patterns []string) func(string) bool {
	compiled := make([]*regexp.Regexp, len(patterns))
	for i, pattern := range patterns {
		compiled[i] = regexp.MustCompile(pattern)
	}
	return func(text string) bool {
		return slices.ContainsFunc(compiled, func(pattern *regexp.Regexp) bool { return pattern.MatchString(text) })
	}
}
