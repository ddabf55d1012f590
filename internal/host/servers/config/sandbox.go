package config

import (
	"errors"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/weft-mcp/weft/internal/host/sandbox"
)

// SandboxMode says whether a command runs in the sandbox.
type SandboxMode int

// With SandboxAuto it does if the program that hosts it has something to protect.
const (
	SandboxAuto SandboxMode = iota
	SandboxOn
	SandboxOff
)

// Sandbox says how a command's processes are confined. Its paths are absolute.
type Sandbox struct {
	Mode                SandboxMode
	Read, Write         []string
	DenyRead, DenyWrite []string
	NoNetwork           bool
}

// sandboxReader reads Weft's form of "sandbox" and VS Code's, which has "filesystem" and an object for "network".
type sandboxReader struct {
	*reader
	Sandbox
	hasOwnKeys bool
	// network is nil unless Weft's key is set.
	network                       *hujson.Value
	allowedDomains, deniedDomains []string
	// isShared says that the object is the file's, not an entry's.
	isShared bool
	// sharedDomains, unless nil, are all that the file allows. With sharesLimit it allows or denies only some.
	sharedDomains []string
	sharesLimit   bool
}

func sandboxMember(object hujson.Value, key string) (value hujson.Value, isSet bool) {
	value = valueAt(object, key)
	return value, !isNull(value)
}

// readSandbox reads "sandbox" and "sandboxEnabled" together with the file's settings. Those
// also reach an entry that leaves the sandbox to the default, since it may yet run in one.
func (r *reader) readSandbox(e *Entry) {
	s := &sandboxReader{reader: r}
	key, at := "sandbox", r.entry.Name
	if value, ok := sandboxMember(r.entry.Value, key); ok {
		s.readValue(value)
		at = value
	}
	enabled, hasEnabled := sandboxMember(r.entry.Value, "sandboxEnabled")
	isEnabled := hasEnabled && s.truth("sandboxEnabled", enabled)
	switch {
	case isEnabled && s.Mode == SandboxOff:
		r.fail("sandboxEnabled", enabled, `is true, and "sandbox" is false; remove one`)
	case isEnabled:
		s.Mode = SandboxOn
	case hasEnabled && s.Mode == SandboxOn && !s.hasOwnKeys:
		s.Mode = SandboxAuto // VS Code's default is no word on Weft's.
	}
	if e.Command != "" && s.Mode != SandboxOff {
		for _, shared := range r.sharedSandboxes {
			s.readShared(shared)
		}
	}
	switch s.Mode {
	case SandboxOn:
		if s.network == nil && s.allowedDomains == nil && !isEnabled {
			s.allowedDomains = s.sharedDomains
		}
		s.settleNetwork(key, at, isEnabled)
	case SandboxAuto:
		// To refuse a list would also break the entry where it runs in no sandbox.
		s.NoNetwork = s.sharesLimit
	}
	e.Sandbox = s.Sandbox
}

func (s *sandboxReader) truth(key string, value hujson.Value) bool {
	text := strings.ToLower(s.literal(key, value))
	if text != "true" && text != "false" {
		s.fail(key, value, "must be true or false")
	}
	return text == "true"
}

func (s *sandboxReader) readValue(value hujson.Value) {
	s.Mode = SandboxOn
	if value.Value.Kind() == '{' {
		s.readMembers("sandbox", value)
		return
	}
	literal, _ := value.Value.(hujson.Literal)
	switch strings.ToLower(literal.String()) {
	case "true":
		s.hasOwnKeys = true
	case "false":
		s.Mode = SandboxOff
	default:
		s.fail("sandbox", value, `must be true, false, or an object with "read", "write" and "network"`)
	}
}

// sandboxAll keeps a setting for every command, such as Gemini CLI's, for readSandbox.
func (r *reader) sandboxAll(_ *Entry, s setting) { r.sharedSandboxes = append(r.sharedSandboxes, s) }

// readShared takes from a setting of the file whether the sandbox is on, and what it denies. It grants nothing.
func (s *sandboxReader) readShared(top setting) {
	switch isObject := top.value.Value.Kind() == '{'; {
	case !isObject && !isSwitchedOff(top.value):
		s.Mode = SandboxOn
	case isObject && (plainKey(top.key) == "tools.sandbox" || slices.ContainsFunc(membersOf(top.value), isOwnSandboxKey)):
		s.fail(top.key, top.value, `cannot hold limits for all servers; move them into the "sandbox" of each entry`)
	case isObject:
		shared := &sandboxReader{reader: s.reader, isShared: true}
		shared.readMembers("sandbox", top.value)
		if enabled, ok := sandboxMember(top.value, "enabled"); ok && s.truth("sandbox.enabled", enabled) {
			s.Mode = SandboxOn
		}
		s.DenyRead, s.DenyWrite = append(s.DenyRead, shared.DenyRead...), append(s.DenyWrite, shared.DenyWrite...)
		s.deniedDomains = append(s.deniedDomains, shared.deniedDomains...)
		if shared.allowedDomains != nil && !slices.Contains(shared.allowedDomains, "*") {
			s.sharedDomains = shared.allowedDomains
		}
		s.sharesLimit = s.sharesLimit || s.sharedDomains != nil || len(shared.deniedDomains) > 0
	}
}

// deniesNothing matches "enabled", and the keys of a file's sandbox by which VS Code and Claude Code only grant or spare a question.
var deniesNothing = regexp.MustCompile(`^sandbox\.(enabled|autoAllow\w+|allowUnsandboxedCommands|excludedCommands|enableWeaker\w+|ignoreViolations|` +
	`failIfUnavailable|filesystem\.allow(Read|Write)|network\.allow(UnixSockets|AllUnixSockets|LocalBinding))$`)

func isOwnSandboxKey(member hujson.ObjectMember) bool {
	key := keyOf(member)
	return key == "read" || key == "write" || key == "network" && member.Value.Value.Kind() != '{'
}

func (s *sandboxReader) readMembers(parent string, object hujson.Value) {
	seen := map[string]bool{}
	for _, member := range membersOf(object) {
		name, value := keyOf(member), member.Value
		key, kind := parent+"."+name, value.Value.Kind()
		if kind == 'n' || isComment(name) {
			continue
		}
		if seen[name] {
			s.fail(key, member.Name, "is set twice")
		}
		seen[name] = true
		if s.isShared && deniesNothing.MatchString(key) {
			continue
		}
		if kind == '{' && (key == "sandbox.filesystem" || key == "sandbox.network") {
			s.readMembers(key, value)
			continue
		}
		s.readMember(key, value)
	}
}

func (s *sandboxReader) readMember(key string, value hujson.Value) {
	switch key {
	case "sandbox.read":
		s.Read, s.hasOwnKeys = s.paths(key, value), true
	case "sandbox.write":
		s.Write, s.hasOwnKeys = append(s.Write, s.paths(key, value)...), true
	case "sandbox.network":
		s.network, s.hasOwnKeys = &value, true
	case "sandbox.filesystem.allowWrite":
		s.Write = append(s.Write, s.paths(key, value)...)
	case "sandbox.filesystem.denyRead":
		s.DenyRead = s.paths(key, value)
	case "sandbox.filesystem.denyWrite":
		s.DenyWrite = s.paths(key, value)
	case "sandbox.network.allowedDomains":
		s.allowedDomains = s.list(key, value, s.text)
	case "sandbox.network.deniedDomains":
		s.deniedDomains = s.list(key, value, s.text)
	default:
		s.fail(key, value, `is unknown; a sandbox has "read", "write" and "network", or VS Code's "filesystem" and "network" objects`)
	}
}

func (s *sandboxReader) paths(key string, value hujson.Value) []string {
	return s.list(key, value, func(key string, element hujson.Value) string {
		path := s.text(key, element)
		if element.Value.Kind() != '"' || strings.TrimSpace(path) == "" || strings.ContainsAny(path, "*?") {
			s.fail(key, element, "must be a list of paths, with no wildcards")
		}
		return resolve(path, s.workspace)
	})
}

// settleNetwork can only leave the network whole or take it away. In VS Code a sandbox has no domain that it does not list.
func (s *sandboxReader) settleNetwork(key string, at hujson.Value, isVSCode bool) {
	allowsAll := slices.Contains(s.allowedDomains, "*")
	s.NoNetwork = !allowsAll && (isVSCode || s.allowedDomains != nil)
	if s.network != nil {
		s.NoNetwork = !s.truth("sandbox.network", *s.network)
	}
	if len(s.allowedDomains) > 0 && !allowsAll || len(s.deniedDomains) > 0 && !s.NoNetwork {
		s.fail(key, at, `cannot be enforced with a list of domains; set "sandbox": {"network": false} or {"network": true}, and remove the list`)
	}
}

// SetSandbox takes the value of "sandbox" as a flag has it. Relative paths start in the working directory.
func (e *Entry) SetSandbox(text string) error {
	value, err := hujson.Parse([]byte(text))
	if err != nil {
		return errors.New(`it must be true, false, or JSON such as {"write": ["data"], "network": false}`)
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	s := &sandboxReader{reader: &reader{source: &source{root: null, folder: dir, workspace: dir}}}
	s.readValue(value)
	s.settleNetwork("sandbox", value, false)
	e.Sandbox = s.Sandbox
	return s.err
}

func (e *Entry) checkSandbox() error {
	if e.Sandbox.Mode == SandboxOn && e.Command == "" {
		return badField("sandbox", `cannot be enforced for a server with a "url"`)
	}
	return nil
}

// checkGrants finds a bad grant already when the file is read. If the entry leaves the sandbox to the default, only its start can.
func (r *reader) checkGrants(e *Entry) error {
	if e.Sandbox.Mode != SandboxOn {
		return nil
	}
	return sandbox.CheckGrants(e.SandboxSpec(), append(r.files(), r.path)...)
}

// SandboxSpec returns what the entry says about its processes' files.
func (e *Entry) SandboxSpec() *sandbox.Spec {
	s := e.Sandbox
	spec := &sandbox.Spec{
		Service: e.Service, Dir: e.Dir, WritesDir: e.NamesDir, Args: e.Args, Values: slices.Sorted(maps.Values(e.Env)),
		Read: s.Read, Write: s.Write, DenyRead: s.DenyRead, DenyWrite: s.DenyWrite, NoNetwork: s.NoNetwork,
	}
	for _, root := range e.Roots {
		if address, err := url.Parse(strings.ReplaceAll(root, userMark, url.PathEscape(userMark))); err == nil && address.Path != "" {
			spec.Roots = append(spec.Roots, address.Path)
		}
	}
	return spec
}
