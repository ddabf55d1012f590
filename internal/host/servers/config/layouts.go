package config

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// Each client has its own place for entries in a file, and its own folder for that file in a project.

var (
	// containers are the keys, joined with dots, of the objects that hold entries.
	containers = []string{"mcpServers", "servers", "mcp.servers", "mcp.mcpServers", "mcp_servers", "context_servers", "amp.mcpServers"}
	// clientFolders lie in a project, where relative paths start.
	clientFolders = []string{".vscode", ".cursor", ".gemini", ".qwen", ".codex", ".zed", ".opencode", ".roo", ".kilocode", ".amazonq", ".kiro/settings"}
	// bareVariablePaths are parts of the paths of the files in which $NAME is a variable.
	bareVariablePaths = []string{"/.gemini/", "/gemini-cli/settings.json", "/gemini-extension.json", "/.qwen/", "/.copilot/", "/crush.json", "/.crush.json"}
)

const needsEntries = `it needs an object named "mcpServers", "servers", "mcp", "context_servers" or, in TOML, "mcp_servers"`

// locate sets what follows from the file's absolute path.
func (s *source) locate(absolute string) {
	s.folder = filepath.Dir(absolute)
	s.workspace = s.folder
	for _, folder := range clientFolders {
		if project, ok := strings.CutSuffix(s.folder, filepath.FromSlash("/"+folder)); ok {
			s.workspace = filepath.Clean(project + string(filepath.Separator))
		}
	}
	s.hasBareVariables = strings.Contains(stringOf(valueAt(s.root, "$schema")), "gemini-cli") ||
		slices.ContainsFunc(bareVariablePaths, func(part string) bool { return strings.Contains(filepath.ToSlash(absolute), part) })
}

// looksLikeEntry tells an entry from a setting, where a client keeps both in one object.
func looksLikeEntry(member hujson.ObjectMember) bool {
	has := func(key string) bool {
		return strings.ContainsRune(`"[`, rune(valueAt(member.Value, key).Value.Kind()))
	}
	isTransport := slices.Contains([]string{"local", "remote"}, written(valueAt(member.Value, "type")))
	return has("command") || has("url") || isTransport
}

// contents is a file's members, told apart.
type contents struct {
	entries, settings []hujson.ObjectMember
	// hasPlace says that the file has a place for entries, which may be empty.
	hasPlace bool
}

// findEntries returns a reader for each entry, and gives each the settings that concern it.
func (s *source) findEntries() ([]reader, error) {
	var found contents
	if err := s.sortMembers(&found, "", s.root); err != nil {
		return nil, err
	}
	if bare := membersOf(s.root); !found.hasPlace && slices.ContainsFunc(bare, looksLikeEntry) && !slices.ContainsFunc(bare, isNoEntry) {
		found = contents{entries: bare, hasPlace: true} // A plugin of Claude Code has nothing around its entries.
	}
	s.settings = findSettings(found.settings)
	ofProjects, hasProjects := s.findProjects()
	if !found.hasPlace && !hasProjects {
		return nil, fmt.Errorf("%s has no servers; %s", s.path, needsEntries)
	}
	return append(s.readers(found.entries), ofProjects...), nil
}

// sortMembers takes the whole file, or with the prefix "mcp." that object, where opencode has entries and others have settings.
func (s *source) sortMembers(into *contents, prefix string, object hujson.Value) error {
	hasEntries := prefix != "" && slices.ContainsFunc(membersOf(object), looksLikeEntry)
	s.isOpencode = s.isOpencode || hasEntries
	for _, member := range membersOf(object) {
		key := prefix + keyOf(member)
		// An entry with nothing but "enabled" switches one of another file on or off.
		isSwitch := rules[plainKey(key)] == nil && written(valueAt(member.Value, "enabled")) != ""
		switch {
		case hasEntries && (looksLikeEntry(member) || isSwitch):
			into.entries, into.hasPlace = append(into.entries, member), true
		case slices.Contains(containers, key) && !isObject(member.Value):
			return fmt.Errorf("%s:%d: %q must be an object with one member for each server", s.path, s.line(member.Name), key)
		case slices.Contains(containers, key):
			into.entries, into.hasPlace = append(into.entries, membersOf(member.Value)...), true
		case key == "mcp":
			if err := s.sortMembers(into, "mcp.", member.Value); err != nil {
				return err
			}
		case s.isCodex && (codexOwn.MatchString(key) || key == "permissions" && isTableOfTables(member.Value)):
		case key != "projects":
			member.Name.Value = hujson.String(key)
			into.settings = append(into.settings, member)
		}
	}
	return nil
}

func isNoEntry(member hujson.ObjectMember) bool {
	return !looksLikeEntry(member) && !isComment(keyOf(member))
}

func (s *source) readers(members []hujson.ObjectMember) (entries []reader) {
	for _, member := range members {
		if isObject(member.Value) || !isComment(keyOf(member)) {
			entries = append(entries, reader{source: s, entry: member})
		}
	}
	return entries
}

// findProjects returns the entries that Claude Code keeps for single projects. A project's settings hold for its own entries.
func (s *source) findProjects() (entries []reader, found bool) {
	everywhere := s.settings
	for _, member := range membersOf(valueAt(s.root, "projects")) {
		own := findSettings(slices.DeleteFunc(slices.Clone(membersOf(member.Value)), func(member hujson.ObjectMember) bool {
			return keyOf(member) == "mcpServers" || keyOf(member) == "disabledMcpjsonServers" // That one is about another file.
		}))
		project := *s
		project.project, project.workspace, project.settings = keyOf(member), resolve(keyOf(member), s.workspace), slices.Concat(everywhere, own)
		servers := valueAt(member.Value, "mcpServers")
		entries, found = append(entries, project.readers(membersOf(servers))...), found || isObject(servers)
		for _, one := range own {
			s.settings = append(s.settings, setting{one.key, one.value, func(r *reader, e *Entry, _ setting) { r.refuseInProject(e, one) }})
		}
	}
	return entries, found
}

// refuseInProject fails an entry for all projects that one of them restricts.
func (r *reader) refuseInProject(e *Entry, s setting) {
	trial, tried := &reader{source: r.source, entry: r.entry}, &Entry{Command: e.Command, Args: e.Args, URL: e.URL}
	s.apply(trial, tried, s)
	if trial.err != nil || trial.isLeftOut || trial.questions != nil || trial.sharedSandboxes != nil || tried.NarrowsTools() {
		r.fail(s.key, s.value, "restricts the server in one project, and Weft cannot tell its callers' projects apart; copy the entry to a file of its own")
	}
}

// nameInProject returns the key and the service of a project's entry whose name another entry has too.
func (r *reader) nameInProject() (key, service string) {
	return keyOf(r.entry) + " in " + r.project, ServiceName(keyOf(r.entry) + "-" + path.Base(strings.ReplaceAll(r.project, `\`, "/")))
}
