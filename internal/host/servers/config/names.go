package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/tailscale/hujson"
)

// Clients name tools and servers in full, or by a glob: "*" stands for any text, and "?" for any one character.

// globPattern returns the regular expression for a glob.
func globPattern(glob string) string {
	return "(?s)^" + strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(strings.ToValidUTF8(glob, "?"))) + "$"
}

func matchesGlob(glob, text string) bool {
	return slices.ContainsFunc(globsAfter(glob, text), func(rest string) bool { return strings.Trim(rest, "*") == "" })
}

// globsAfter returns the globs for what may follow the prefix in a text that matches the glob.
// For "mcp__*__drop_*" and "mcp__db__", one of them is "drop_*".
func globsAfter(glob, prefix string) []string {
	rests := []string{glob}
	for _, character := range prefix {
		var next []string
		for _, rest := range rests {
			if strings.HasPrefix(rest, "*") {
				next = append(next, rest)
			}
			rest = strings.TrimLeft(rest, "*")
			for _, first := range []string{"?", string(character)} {
				if after, ok := strings.CutPrefix(rest, first); ok {
					next = append(next, after)
				}
			}
		}
		slices.Sort(next)
		rests = slices.Compact(next)
	}
	return rests
}

// isNear reports whether one plain key looks like a slip for another.
func isNear(key, known string) bool {
	most := 1
	if len(known) >= 10 {
		most = 2
	}
	return len(key) <= len(known)+most && levenshtein.ComputeDistance(key, known) <= most
}

// isComment reports whether a key is of the kind that people use for comments in JSON.
func isComment(key string) bool { return strings.HasPrefix(key, "/") || strings.HasPrefix(key, "_") }

// word returns one element of a list of names.
func (r *reader) word(key string, value hujson.Value) string {
	if value.Value.Kind() != '"' {
		r.fail(key, value, `must be a list of names, such as ["a", "b"]`)
	}
	return strings.TrimSpace(r.text(key, value))
}

// notInNames is what makes a name several names, a regular expression or a rule about arguments.
var notInNames = regexp.MustCompile(`[\x00,^$|\[\]{}()!\\+]|\.\?|^\.\*|\.\*.`)

// widen reads ".*" and ".+" as a regular expression does, which covers a name that really has that dot too.
// Only a list of what to hide may be read so.
var widen = strings.NewReplacer(".*", "*", ".+", "?*").Replace

// checkName refuses a glob that would match nothing, although its author meant it to.
func (r *reader) checkName(key string, at hujson.Value, glob string) {
	if notInNames.MatchString(glob) {
		r.fail(key, at, `holds %.80q, which is no name; give each name by itself, with "*" for any text, or use "allow" or "deny" for a regular expression`, glob)
	}
}
