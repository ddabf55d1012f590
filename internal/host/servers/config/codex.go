package config

import (
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/tailscale/hujson"
)

// codexOwn matches Codex's settings for its own tools and its shell. Its sandbox does not hold its servers.
var codexOwn = regexp.MustCompile(`^(tools|sandbox_(mode|permissions|workspace_write)|\w*(linux|windows)_sandbox\w*)$`)

// readCodexKey reports whether an entry's key is one of Codex's. See also readSuppliedHeaders.
func (r *reader) readCodexKey(e *Entry, key string, value hujson.Value) bool {
	switch key {
	case "env_vars":
		e.InheritEnv = append(e.InheritEnv, r.list(key, value, r.passedVariable)...)
	case "startup_timeout_sec":
		e.StartTimeout = r.amount(key, value, time.Second)
	case "startup_timeout_ms":
		e.StartTimeout = r.amount(key, value, time.Millisecond)
	case "tool_timeout_sec":
		e.Timeout = r.amount(key, value, time.Second)
	case "scopes":
		e.OAuth.Scopes = r.scopes(key, value)
	case "default_tools_approval_mode":
		r.readApprovalMode(key, value, "*")
	case "environment_id", "experimental_environment":
		if written(value) != "local" {
			r.fail(key, value, "starts the server on another machine; run a worker there, with a copy of the entry that lacks this key")
		}
	case "omit_tools_from":
		if places := r.list(key, value, r.word); slices.Contains(places, "direct") && slices.Contains(places, "deferred") {
			e.hide([]string{"*"}) // A model is neither shown them, nor can it search for them.
		}
	default:
		return false
	}
	return true
}

// passedVariable takes a name, or an object that has one.
func (r *reader) passedVariable(key string, value hujson.Value) string {
	if !isObject(value) {
		return r.verbatim(key, value)
	}
	if written(valueAt(value, "source")) == "remote" {
		r.fail(key, value, "takes a variable from another machine, which Weft cannot")
	}
	return r.verbatim(key, valueAt(value, "name"))
}

func (r *reader) amount(key string, value hujson.Value, unit time.Duration) time.Duration {
	const longest = 100 * 365 * 24 * time.Hour
	number, err := strconv.ParseFloat(r.text(key, value), 64)
	if isPositive := number > 0; err != nil || !isPositive {
		r.fail(key, value, "must be a number above 0")
	}
	return time.Duration(min(number*float64(unit), float64(longest)))
}

// isTableOfTables tells Codex's "tools" and "permissions", which have an object for each tool or profile, from other clients' lists.
func isTableOfTables(value hujson.Value) bool {
	return isObject(value) && !slices.ContainsFunc(membersOf(value), func(member hujson.ObjectMember) bool { return !isObject(member.Value) })
}

func (r *reader) readToolTable(e *Entry, table hujson.Value) {
	for _, tool := range membersOf(table) {
		for _, member := range membersOf(tool.Value) {
			switch key, value := keyOf(member), member.Value; {
			case key == "approval_mode":
				r.readApprovalMode(key, value, keyOf(tool))
			case key == "enabled" && isSwitchedOff(value):
				e.hide([]string{keyOf(tool)})
			case key != "output_token_limit" && (key != "enabled" || written(value) != "true"):
				r.fail(key, value, cannotEnforce)
			}
		}
	}
}

func (r *reader) readApprovalMode(key string, value hujson.Value, glob string) {
	if mode := written(value); mode != "auto" && mode != "approve" {
		r.ask(key, value, glob)
	}
}
