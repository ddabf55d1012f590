package config

import (
	"cmp"
	"slices"

	"github.com/tailscale/hujson"
)

// permission is one of opencode's rules. They name a tool as SERVER_TOOL, and the last that matches it wins.
type permission struct {
	key string
	at  hujson.Value
	// globs are for the tools of the entry that is being read.
	globs []string
	// effect is "allow", "deny" or "ask", or else one that Weft cannot enforce.
	effect string
}

// applyPermissions applies the file's rules, and then those of the agent with which opencode starts.
func (r *reader) applyPermissions(e *Entry) {
	if r.isCodex {
		return // Its "tools" are its own.
	}
	agent := cmp.Or(stringOf(valueAt(r.root, "default_agent")), "build")
	all := r.permissionsIn(r.root)
	for _, agents := range []string{"mode", "agent", "agents"} {
		all = append(all, r.permissionsIn(valueAt(r.root, agents, agent))...)
	}
	var allowedLater, settledLater []string
	for _, p := range slices.Backward(all) {
		globs := slices.DeleteFunc(slices.Clone(p.globs), func(glob string) bool {
			return slices.Contains(settledLater, "*") || slices.Contains(settledLater, glob)
		})
		settledLater = append(settledLater, globs...)
		switch {
		case len(globs) == 0:
		case p.effect == "allow":
			allowedLater = append(allowedLater, globs...)
		case p.effect == "deny":
			e.hideExcept(globs, allowedLater)
		case p.effect == "ask":
			r.ask(p.key, p.at, globs...)
		default:
			r.fail(p.key, p.at, cannotEnforce)
		}
	}
}

// permissionsIn returns the rules of a file or of an agent, in each of the forms that opencode has had.
func (r *reader) permissionsIn(object hujson.Value) (found []permission) {
	add := func(key string, at hujson.Value, rule, effect string) {
		if effect != "allow" {
			rule = widen(rule)
		}
		found = append(found, permission{key, at, r.toolsIn(rule, "%_"), effect})
	}
	for _, member := range membersOf(valueAt(object, "tools")) {
		rule, effect := keyOf(member), map[string]string{"true": "allow", "false": "deny"}[written(member.Value)]
		if r.isOpencode && effect == "deny" && rule == keyOf(r.entry) {
			rule += "_*" // Its manual switches a server off by its bare name.
		}
		if effect != "" {
			add("tools."+keyOf(member), member.Value, rule, effect)
		}
	}
	table := valueAt(object, "permission")
	if !isObject(table) && !isNull(table) {
		add("permission", table, "*", written(table))
	}
	for _, member := range membersOf(table) {
		effect := member.Value
		if len(membersOf(effect)) == 1 {
			effect = valueAt(effect, "*") // A server's tool has no argument that a pattern could match.
		}
		if !isNull(member.Value) && !isComment(keyOf(member)) {
			add("permission."+keyOf(member), member.Value, keyOf(member), written(effect))
		}
	}
	if list := valueAt(object, "permissions"); list.Value.Kind() == '[' {
		for _, rule := range elementsOf(list) {
			effect := written(valueAt(rule, "effect"))
			if stringOf(valueAt(rule, "resource")) != "*" {
				if effect == "allow" {
					continue
				}
				effect = ""
			}
			add("permissions", rule, cmp.Or(stringOf(valueAt(rule, "action")), "*"), effect)
		}
	}
	return found
}
