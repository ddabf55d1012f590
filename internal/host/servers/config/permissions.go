package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// These rules are for the settings that name the tools of all servers in one list, each behind its server's name.

var (
	// unfitForClient is what clients replace by "_" in the names that they show to a model.
	unfitForClient = regexp.MustCompile(`[^A-Za-z0-9_-]`)
	// cursorRule is Mcp(server:tool).
	cursorRule = regexp.MustCompile(`^(?i:mcp)\(([^:]*):?(.*)\)$`)
)

// qualifiers are what Claude Code, Gemini CLI, Weft and Amazon Q put before a tool's name, with "%" for the server.
var qualifiers = []string{"mcp__%__", "mcp_%_", "%__", "@%/"}

// serverNames returns the entry's key, and what clients and Weft may make of it.
func (r *reader) serverNames() []string {
	key := keyOf(r.entry)
	return []string{key, unfitForClient.ReplaceAllString(key, "_"), ServiceName(key), withHash(ServiceName(key), key)}
}

// toolsIn returns globs for those of the entry's tools that a rule names. Each form has "%" for the server.
func (r *reader) toolsIn(rule string, forms ...string) (globs []string) {
	servers := r.serverNames()
	for _, form := range forms {
		for _, server := range servers {
			prefix := strings.Replace(form, "%", server, 1)
			globs = append(globs, globsAfter(rule, prefix)...)
			if rule == strings.TrimRight(prefix, "_/") && form != "%__" && form != "%_" {
				globs = append(globs, "*") // It names the whole server.
			}
		}
	}
	slices.Sort(globs)
	return slices.DeleteFunc(slices.Compact(globs), func(glob string) bool { return glob == "" })
}

// qualifiedTools is toolsIn for a rule that restricts, with the qualifiers or in Cursor's form. It also returns
// whether the rule has something in parentheses, which makes it depend on a call's arguments.
func (r *reader) qualifiedTools(rule string) (globs []string, hasArguments bool) {
	if parts := cursorRule.FindStringSubmatch(rule); parts != nil {
		rule = strings.TrimSuffix("mcp__"+parts[1]+"__"+parts[2], "__")
	}
	rule, _, hasArguments = strings.Cut(rule, "(")
	return r.toolsIn(widen(rule), qualifiers...), hasArguments
}

// hide takes a "_" for any character that a client replaces by one.
func (e *Entry) hide(globs []string) { e.Hidden = append(e.Hidden, loosePatterns(globs)...) }

func loosePatterns(globs []string) (patterns []string) {
	for _, glob := range globs {
		patterns = append(patterns, strings.ReplaceAll(globPattern(glob), "_", "[^A-Za-z0-9-]"))
	}
	return patterns
}

// hideExcept is hide for a rule that others make exceptions from.
func (e *Entry) hideExcept(globs, exceptions []string) {
	rule := PartlyHidden{Hidden: loosePatterns(globs)}
	for _, glob := range exceptions {
		rule.Except = append(rule.Except, globPattern(glob))
	}
	e.PartlyHidden = append(e.PartlyHidden, rule)
}

// denyTools takes a name with no server for one of the client's own tools.
func (r *reader) denyTools(e *Entry, s setting) {
	for _, element := range elementsOf(s.value) {
		globs, hasArguments := r.qualifiedTools(r.word(s.key, element))
		if hasArguments && len(globs) > 0 {
			r.fail(s.key, element, "has a rule about a tool's arguments, which Weft cannot enforce; name only the tool")
		}
		for _, glob := range globs {
			r.checkName(s.key, element, glob)
		}
		e.hide(globs)
	}
}

// excludeTools also takes a name with no server for that tool of every server.
func (r *reader) excludeTools(e *Entry, s setting) {
	r.denyTools(e, s)
	for _, element := range elementsOf(s.value) {
		if name := widen(r.word(s.key, element)); !strings.Contains(name, "(") { // Those are about the client's shell.
			r.checkName(s.key, element, name)
			e.Hidden = append(e.Hidden, globPattern(name))
		}
	}
}

// question is a rule by which a client has a person confirm the calls of some tools.
type question struct {
	key  string
	at   hujson.Value
	glob string
}

func (r *reader) ask(key string, at hujson.Value, globs ...string) {
	for _, glob := range globs {
		r.questions = append(r.questions, question{key, at, glob})
	}
}

// refuseQuestions fails an entry that may offer such a tool. The entry must have passed Check.
func (r *reader) refuseQuestions(e *Entry) {
	offers := e.ToolFilter()
	for _, q := range r.questions {
		if strings.ContainsAny(q.glob, "*?") || offers(q.glob) {
			r.fail(q.key, q.at, "wants a person to confirm calls of this server, which Weft cannot enforce; deny those tools by name, or copy the entry to a file of its own")
		}
		e.hide([]string{q.glob}) // Its other spellings are meant too.
	}
}

func (r *reader) askAboutTools(_ *Entry, s setting) {
	for _, element := range elementsOf(s.value) {
		globs, _ := r.qualifiedTools(r.word(s.key, element))
		r.ask(s.key, element, globs...)
	}
}

// refuseHooks fails an entry for whose tools the client runs a program that may block the call.
// A hook for every tool, the client's own included, is not about servers.
func (r *reader) refuseHooks(_ *Entry, s setting) {
	for _, hook := range elementsOf(s.value) {
		for _, member := range membersOf(hook) {
			if keyOf(member) != "matcher" {
				continue
			}
			for matcher := range strings.SplitSeq(r.literal(s.key, member.Value), "|") {
				glob := strings.NewReplacer(".*", "*", ".+", "*", "^", "", "$", "", "(", "", ")", "").Replace(matcher)
				if globs, _ := r.qualifiedTools(glob); len(globs) > 0 && glob != "*" {
					r.fail(s.key, member.Value, "checks calls of this server with a hook, which Weft does not run; deny those tools, or copy the entry to a file of its own")
				}
			}
		}
	}
}

// listAgentTools applies the "tools" of an agent of Amazon Q or Kiro, which has no others.
func (r *reader) listAgentTools(e *Entry, s setting) {
	patterns := []string{}
	for _, element := range elementsOf(s.value) {
		for _, glob := range r.toolsIn(r.word(s.key, element), "@%/") {
			patterns = append(patterns, globPattern(glob))
		}
	}
	e.Only = append(e.Only, patterns)
}
