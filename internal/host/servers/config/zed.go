package config

import (
	"cmp"
	"slices"

	"github.com/tailscale/hujson"
)

// applyZedProfile applies the profile with which Zed's agent starts. Only "write" has all servers' tools unless it says so.
func (r *reader) applyZedProfile(e *Entry) {
	agent := valueAt(r.root, "agent")
	if isNull(agent) {
		agent = valueAt(r.root, "assistant") // its older name
	}
	chosen := valueAt(agent, "default_profile")
	name := cmp.Or(stringOf(chosen), "write")
	profile := valueAt(agent, "profiles", name)
	var on, off []string
	for _, tool := range membersOf(valueAt(profile, "context_servers", keyOf(r.entry), "tools")) {
		if written(tool.Value) == "true" {
			on = append(on, keyOf(tool))
		} else {
			off = append(off, keyOf(tool))
		}
	}
	e.hide(off)
	switch all := valueAt(profile, "enable_all_context_servers"); {
	case written(all) == "true" || isNull(all) && name == "write":
	case on != nil:
		e.hideExcept([]string{"*"}, on)
	default:
		if !isNull(all) {
			chosen = all
		}
		r.fail("default_profile", chosen, "is %.40q, which has none of this server's tools; enable some in that profile, or choose another", name)
	}
}

// permitZedTools applies "tool_permissions", which names a tool as mcp:SERVER:TOOL.
// That all tools are to be confirmed is Zed's default, and no rule about servers.
func (r *reader) permitZedTools(e *Entry, s setting) {
	var allowed []string
	for _, tool := range membersOf(valueAt(s.value, "tools")) {
		globs := r.toolsIn(keyOf(tool), "mcp:%:")
		hasPatterns := slices.ContainsFunc([]string{"always_deny", "always_confirm"}, func(key string) bool { return !isEmpty(valueAt(tool.Value, key)) })
		switch mode := cmp.Or(written(valueAt(tool.Value, "default")), written(valueAt(tool.Value, "default_mode"))); {
		case len(globs) == 0:
		case mode == "deny":
			e.hide(globs)
		case hasPatterns || !isObject(tool.Value):
			r.fail(s.key, tool.Value, cannotEnforce)
		case mode == "allow":
			allowed = append(allowed, globs...)
		case mode != "":
			r.ask(s.key, tool.Value, globs...)
		}
	}
	if written(valueAt(s.value, "default")) == "deny" {
		e.hideExcept([]string{"*"}, allowed)
	}
}

func (r *reader) disableServers(_ *Entry, s setting) { r.leaveOutIf(!isSwitchedOff(s.value)) }

// readZedCommand takes the object in which older files have all about the process.
func (r *reader) readZedCommand(e *Entry, object hujson.Value) {
	for _, member := range membersOf(object) {
		switch key := keyOf(member); {
		case isNull(member.Value):
		case key == "path":
			e.Command = expandHome(r.text(key, member.Value))
		case key == "args" || key == "env" || key == "timeout":
			r.readKey(e, key, member.Value)
		case !isComment(key):
			r.fail(key, member.Value, `is unknown inside "command"; move it into the entry itself`)
		}
	}
}

// refuseZedExtension explains an entry that has only settings.
func (r *reader) refuseZedExtension(e *Entry) {
	if e.Command+e.URL == "" && (!isNull(valueAt(r.entry.Value, "settings")) || written(valueAt(r.entry.Value, "source")) == "extension") {
		r.fail("command", r.entry.Name, `or "url" must be set; only Zed can start a server that one of its extensions provides`)
	}
}
