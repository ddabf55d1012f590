package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// setting is a member outside the entries by which a client restricts its servers.
type setting struct {
	// key is the path to the member, joined with dots.
	key   string
	value hujson.Value
	apply rule
}

// rule applies a setting to the entry that is being read. It narrows its tools, leaves it out, or fails it.
type rule func(*reader, *Entry, setting)

// rules has the settings that Weft knows, by their plain keys.
var rules = map[string]rule{
	// Gemini CLI and Qwen Code
	"mcp.allowed":       (*reader).allowServers,
	"allowmcpservers":   (*reader).allowServers,
	"mcp.excluded":      (*reader).excludeServers,
	"excludemcpservers": (*reader).excludeServers,
	"excludetools":      (*reader).excludeTools,
	"tools.exclude":     (*reader).excludeTools,
	"tools.disabled":    (*reader).excludeTools,
	"admin.mcp.enabled": (*reader).enableServers,
	"sandbox":           (*reader).sandboxAll,
	"mcp.sandbox":       (*reader).sandboxAll,
	"sandboxenabled":    (*reader).sandboxAll,
	"tools.sandbox":     (*reader).sandboxAll,
	"hooks.beforetool":  (*reader).refuseHooks,
	// Claude Code
	"disabledmcpservers":     (*reader).excludeServers,
	"disabledmcpjsonservers": (*reader).excludeServers,
	"allowedmcpservers":      (*reader).allowMatchingServers,
	"deniedmcpservers":       (*reader).denyMatchingServers,
	"permissions.deny":       (*reader).denyTools,
	"permissions.ask":        (*reader).askAboutTools,
	"disallowedtools":        (*reader).denyTools,
	"hooks.pretooluse":       (*reader).refuseHooks,
	// VS Code
	"chat.mcp.enabled": (*reader).enableServers,
	"chat.mcp.access":  (*reader).enableServers,
	// Zed
	"agent.toolpermissions": (*reader).permitZedTools,
	"disableai":             (*reader).disableServers,
	// Others, and an entry's key one level too high
	"mcp.enabled":       (*reader).enableServers,
	"disabledservers":   (*reader).excludeServers,
	"disabledtools":     (*reader).excludeTools,
	"deniedtools":       (*reader).excludeTools,
	"blockedtools":      (*reader).excludeTools,
	"amp.tools.disable": (*reader).excludeTools,
}

var (
	// aboutServers matches a plain key that concerns MCP servers, among all that an editor's settings have.
	aboutServers = regexp.MustCompile(`mcp.*(server|tool|permission)|^mcp\.[a-z]+$|^(allow|deny|permissions?)$`)
	// aboutSandbox leaves out the sandboxes of an editor's other parts, whose keys have dots.
	aboutSandbox = regexp.MustCompile(`^(mcp\.)?\w*sandbox\w*$`)
	// harmless are the keys that look like a restriction, and are none.
	harmless = regexp.MustCompile(`always|auto|^allowedtools$`)
)

// findSettings returns the settings among the members of the object at a path, which is empty for the whole file.
func findSettings(members []hujson.ObjectMember, path ...string) (found []setting) {
	const deepest = 3
	for _, member := range members {
		here := append(slices.Clip(path), keyOf(member))
		switch apply := ruleFor(here, member.Value); {
		case isNull(member.Value) || isComment(strings.TrimPrefix(keyOf(member), "mcp.")):
		case apply != nil:
			found = append(found, setting{strings.Join(here, "."), member.Value, apply})
		case len(here) < deepest:
			found = append(found, findSettings(membersOf(member.Value), here...)...)
		}
	}
	return found
}

// ruleFor returns nil for a member that restricts nothing itself.
func ruleFor(path []string, value hujson.Value) rule {
	plain, kind := plainKey(strings.Join(path, ".")), value.Value.Kind()
	switch {
	case rules[plain] != nil:
		return rules[plain]
	case plain == "tools" && kind != '{':
		return (*reader).listAgentTools
	case path[0] == "permission", path[0] == "permissions" && kind == '[', len(path) == 2 && path[0] == "tools" && kind == 'f':
		return nil // See applyPermissions.
	case plain == "permissions" && kind == '{':
		return nil
	}
	for known := range rules {
		if isNear(plain, known) {
			return (*reader).refuseUnknown
		}
	}
	isOutermost := len(path) == 1
	isRestriction := restricting.MatchString(plain) && aboutServers.MatchString(plain) && !harmless.MatchString(plain)
	if isOutermost && kind != 'f' && (isRestriction || aboutSandbox.MatchString(plain)) {
		return (*reader).refuseUnknown
	}
	return nil
}

func (r *reader) refuseUnknown(_ *Entry, s setting) {
	r.fail(s.key, s.value, "looks like a restriction, which Weft does not know; correct its name, or copy the entry to a file without it")
}

// isNamedIn reports whether a list of servers has the entry, once fold has been applied to both.
func (r *reader) isNamedIn(s setting, fold func(string) string) (isNamed bool) {
	for _, element := range elementsOf(s.value) {
		name := r.word(s.key, element)
		if strings.Contains(name, ",") {
			r.checkName(s.key, element, name)
		}
		isNamed = isNamed || matchesGlob(fold(name), fold(keyOf(r.entry)))
	}
	return isNamed
}

func (r *reader) leaveOutIf(condition bool) { r.isLeftOut = r.isLeftOut || condition }

// loosely is the fold for a list of servers to leave out.
func loosely(name string) string { return widen(strings.ToLower(name)) }

func (r *reader) excludeServers(_ *Entry, s setting) { r.leaveOutIf(r.isNamedIn(s, loosely)) }

func (r *reader) allowServers(_ *Entry, s setting) {
	isNamed := r.isNamedIn(s, strings.TrimSpace)
	r.leaveOutIf(!isNamed && r.err == nil) // A list that is wrong must be reported.
}

func (r *reader) enableServers(_ *Entry, s setting) {
	switch written(s.value) {
	case "true", "all":
	case "false", "none":
		r.leaveOutIf(true)
	default:
		r.fail(s.key, s.value, "allows only some servers, and Weft cannot tell which; copy the entry to a file without it")
	}
}

// serverMatches holds, for each way in which a list of Claude Code names servers, whether it names the entry so.
type serverMatches map[string]bool

func (r *reader) matchServers(e *Entry, s setting) serverMatches {
	const form = `must be a list of objects, each with one "serverName", "serverCommand" or "serverUrl"`
	matches := serverMatches{}
	for _, element := range elementsOf(s.value) {
		members := membersOf(element)
		if len(members) != 1 {
			r.fail(s.key, element, form)
			continue
		}
		way, value, isMatch := keyOf(members[0]), members[0].Value, false
		switch way {
		case "serverName":
			isMatch = r.word(s.key, value) == keyOf(r.entry)
		case "serverCommand":
			words := r.list(s.key, value, r.text)
			isMatch = len(words) > 0 && expandHome(words[0]) == e.Command && slices.Equal(words[1:], e.Args)
		case "serverUrl":
			isMatch = matchesURL(r.word(s.key, value), e.URL)
		default:
			r.fail(s.key, element, form)
		}
		matches[way] = matches[way] || isMatch
	}
	return matches
}

// matchesURL matches the origin apart from the path, so that a "*" in the host cannot stand for a part of the path.
// A glob with no path matches every path.
func matchesURL(glob, address string) bool {
	split := func(text string) (origin, path string) {
		scheme, rest, hasScheme := strings.Cut(text, "://")
		if !hasScheme {
			scheme, rest = "*", text
		}
		host, path := rest, ""
		if end := strings.IndexAny(rest, "/?#"); end >= 0 {
			host, path = rest[:end], rest[end:]
		}
		return strings.ToLower(scheme + "://" + strings.TrimSuffix(host[strings.LastIndex(host, "@")+1:], ".")), path
	}
	wantedOrigin, wantedPath := split(glob)
	origin, path := split(address)
	return address != "" && matchesGlob(wantedOrigin, origin) && (wantedPath == "" || matchesGlob(wantedPath, "/"+strings.TrimPrefix(path, "/")))
}

func (r *reader) denyMatchingServers(e *Entry, s setting) {
	for _, isMatch := range r.matchServers(e, s) {
		r.leaveOutIf(isMatch)
	}
}

// allowMatchingServers lets a name count only if the list has no command or URL, whichever the entry has.
func (r *reader) allowMatchingServers(e *Entry, s setting) {
	matches, way := r.matchServers(e, s), "serverCommand"
	if e.URL != "" {
		way = "serverUrl"
	}
	if _, isUsed := matches[way]; !isUsed {
		way = "serverName"
	}
	r.leaveOutIf(!matches[way] && r.err == nil)
}
