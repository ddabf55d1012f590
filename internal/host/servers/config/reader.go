package config

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tailscale/hujson"

	"github.com/weft-mcp/weft/protocol"
)

// reader reads one entry. It keeps the first error, so that its methods need return none.
type reader struct {
	*source
	entry   hujson.ObjectMember
	envFile string
	// valueFiles are those that {file:PATH} names.
	valueFiles []string
	// commandArgs follow the program where "command" is a list.
	commandArgs []string
	questions   []question
	// variables and secretVariables become the entry's.
	variables, secretVariables []string
	// sharedSandboxes are the file's settings for the sandbox of every command.
	sharedSandboxes []setting
	err             error
	errAt           *hujson.Value
	// isLeftOut says that a setting of the file switches the entry off.
	isLeftOut bool
}

// ownKeys restrict a server, so a slip in one must not pass for a key of the client's.
var ownKeys = []string{
	"isolation", "roots", "protocol", "timeout", "start_timeout", "idle_timeout", "max_processes", "inherit_env", "allow", "deny", "tasks", "disabled",
	"sandbox", "sandboxEnabled",
}

// enablingKeys are the opposite of "disabled".
var enablingKeys = []string{"enabled", "isActive"}

var types = map[string]string{"stdio": Stdio, "local": Stdio, "http": HTTP, "streamablehttp": HTTP, "sse": SSE, "remote": ""}

func plainKey(key string) string {
	return strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(key))
}

func (r *reader) isDisabled() bool {
	return slices.ContainsFunc(membersOf(r.entry.Value), func(member hujson.ObjectMember) bool {
		key := keyOf(member)
		isEnabling := slices.ContainsFunc(enablingKeys, func(known string) bool { return plainKey(known) == plainKey(key) })
		return key == "disabled" && written(member.Value) == "true" || isEnabling && !isComment(key) && isSwitchedOff(member.Value)
	})
}

func (r *reader) read(service string) (*Entry, error) {
	if _, ok := r.entry.Value.Value.(*hujson.Object); !ok {
		return nil, errors.New(`it must be an object with a "command" or a "url"`)
	}
	e := &Entry{Service: service, Dir: r.workspace}
	r.readKeys(e)
	r.refuseZedExtension(e)
	for _, s := range r.settings {
		s.apply(r, e, s)
	}
	r.applyPermissions(e)
	r.applyZedProfile(e)
	r.readSandbox(e)
	if r.err != nil {
		return nil, r.err
	}
	e.Variables, e.SecretVariables = r.variables, r.secretVariables
	if r.envFile != "" {
		fromFile, err := readEnvFile(r.envFile)
		if err != nil {
			return nil, badField("envFile", "%v", err)
		}
		e.Env = merged(fromFile, e.Env)
	}
	if err := e.Check(); err != nil {
		return e, err
	}
	r.refuseQuestions(e)
	return e, cmp.Or(r.err, r.checkGrants(e))
}

// files returns the other files that the entry has been read from.
func (r *reader) files() []string {
	if r.envFile == "" {
		return r.valueFiles
	}
	return append([]string{r.envFile}, r.valueFiles...)
}

// readKeys goes on after an error.
func (r *reader) readKeys(e *Entry) {
	seen := map[string]bool{}
	for _, member := range membersOf(r.entry.Value) {
		key := keyOf(member)
		if seen[key] && !isComment(key) {
			r.fail(key, member.Name, "is set twice")
		}
		seen[key] = true
		if !isNull(member.Value) {
			r.readKey(e, key, member.Value)
		}
	}
	if r.commandArgs != nil {
		e.Args = append(r.commandArgs, e.Args...)
	}
	r.readSuppliedHeaders(e)
}

func (r *reader) readKey(e *Entry, key string, value hujson.Value) {
	switch key {
	case "command":
		if isObject(value) {
			r.readZedCommand(e, value)
		} else if words := r.list(key, value, r.argument); len(words) > 0 {
			e.Command, r.commandArgs = expandHome(strings.TrimSpace(words[0])), append(r.commandArgs, words[1:]...)
		}
	case "args":
		if value.Value.Kind() != '[' {
			r.fail(key, value, `must be a list, such as ["-y", "some-server"]`)
		}
		e.Args = r.list(key, value, r.argument)
	case "env", "environment":
		if key == "env" || value.Value.Kind() != '"' { // Some label an entry with a text such as "production".
			e.Env = merged(e.Env, r.table(key, value, r.text))
		}
	case "envFile", "env_file":
		if path := r.text(key, value); strings.Contains(path, userMark) {
			r.fail(key, value, "cannot use ${user.id}: it would be a file for each user, "+readOnce)
		} else if path != "" {
			r.envFile = resolve(path, r.workspace)
		}
	case "cwd":
		dir := r.text(key, value)
		e.Dir, e.NamesDir = resolve(dir, r.workspace), dir != ""
	case "url", "serverUrl", "httpUrl":
		e.URL = strings.TrimSpace(r.text(key, value))
	case "headers":
		e.Headers = r.table(key, value, r.text)
	case "type":
		transport, known := types[plainKey(strings.TrimSpace(r.text(key, value)))]
		if !known {
			r.fail(key, value, "must be stdio, http or sse")
		}
		e.Type = transport
	case "sandbox", "sandboxEnabled": // See readSandbox.
	case "oauth", "auth":
		r.readOAuth(&e.OAuth, key, value)
		r.refuseNested(key, value, place{})
	default:
		r.readOwnKey(e, key, value)
	}
}

func (r *reader) readOwnKey(e *Entry, key string, value hujson.Value) {
	kind := value.Value.Kind()
	switch key {
	case "isolation":
		e.Isolation = r.text(key, value)
	case "protocol":
		e.Protocol = r.text(key, value)
	case "roots":
		roots := r.list(key, value, r.text)
		if kind != '[' && !slices.Equal(roots, []string{"client"}) && !slices.Equal(roots, []string{"none"}) {
			r.fail(key, value, `must be "client", "none" or a list of paths`)
		} else if kind == '[' && len(roots) == 1 && !strings.HasPrefix(roots[0], "file://") {
			roots[0] = resolve(roots[0], r.workspace) // A folder may be named client.
		}
		e.SetRoots(roots, r.workspace)
	case "timeout":
		// Clients have this key too, and disagree about its unit.
		if isObject(value) {
			return
		}
		if _, err := strconv.ParseFloat(r.text(key, value), 64); err != nil {
			e.Timeout = r.duration(key, value)
		}
	case "start_timeout":
		e.StartTimeout = r.duration(key, value)
	case "idle_timeout":
		e.IdleTimeout = r.duration(key, value)
	case "max_processes":
		e.MaxProcesses = r.number(key, value)
	case "inherit_env":
		if kind == 't' {
			e.InheritEnv = append(e.InheritEnv, "*")
		} else if kind != 'f' {
			e.InheritEnv = append(e.InheritEnv, r.list(key, value, r.verbatim)...)
		}
	case "allow":
		e.Allow = r.list(key, value, r.verbatim)
	case "deny":
		e.Deny = r.list(key, value, r.verbatim)
	case "tasks":
		e.Tasks = protocol.TaskModes{}
		for tool, mode := range r.table(key, value, r.text) {
			e.Tasks[tool] = protocol.TaskMode(mode)
		}
	case "disabled":
		if !strings.EqualFold(r.literal(key, value), "false") {
			r.fail(key, value, "must be true or false")
		}
	default:
		for _, own := range ownKeys {
			if isNear(plainKey(key), plainKey(own)) {
				r.fail(key, value, "is unknown; did you mean %q?", own)
			}
		}
		r.readClientKey(e, key, value)
	}
}

func (r *reader) readOAuth(oauth *OAuth, outer string, object hujson.Value) {
	if !isObject(object) && suppliesCredential(outer, object) || otherMethod.MatchString(written(valueAt(object, "type"))) {
		r.fail(outer, object, cannotSupply)
	}
	if isSwitchedOff(valueAt(object, "enabled")) {
		return
	}
	for _, member := range membersOf(object) {
		key, value := keyOf(member), member.Value
		if isNull(value) {
			continue
		}
		switch plainKey(key) {
		case "clientid":
			oauth.ClientID = r.text(key, value)
		case "clientsecret":
			oauth.ClientSecret = r.text(key, value)
		case "issuer", "authorizationserverissuer":
			oauth.Issuer = strings.TrimSpace(r.text(key, value))
		case "tokenurl":
			oauth.TokenURL = strings.TrimSpace(r.text(key, value))
		case "clientmetadataurl", "clientidmetadatadocumenturl":
			oauth.MetadataURL = strings.TrimSpace(r.text(key, value))
		case "redirecturi", "callbackurl":
			oauth.RedirectURI = strings.TrimSpace(r.text(key, value))
		case "callbackport", "redirectport":
			oauth.CallbackPort = r.number(key, value)
		case "scopes", "scope":
			oauth.Scopes = r.scopes(key, value)
		default:
			if suppliesCredential(plainKey(key), value) && !isComment(key) {
				r.fail(key, value, cannotSupply)
			}
			for _, known := range []string{"issuer", "token_url", "client_metadata_url", "scopes"} {
				if isNear(plainKey(key), plainKey(known)) {
					r.fail(key, value, "is unknown; did you mean %q?", known)
				}
			}
		}
	}
}

func (r *reader) scopes(key string, value hujson.Value) []string {
	return strings.Fields(strings.Join(r.list(key, value, r.text), " "))
}

func (r *reader) fail(key string, at hujson.Value, format string, args ...any) {
	if r.err == nil {
		r.err, r.errAt = badField(key, format, args...), &at
	}
}

// errorLine returns the line of the value or key that an error is about, or else of the entry.
func (r *reader) errorLine(err error) int {
	at := r.entry.Name
	if field, ok := errors.AsType[*fieldError](err); ok {
		for _, member := range membersOf(r.entry.Value) {
			if keyOf(member) == field.key {
				at = member.Name
			}
		}
	}
	return r.line(*cmp.Or(r.errAt, &at))
}

// literal returns a string, or a number or truth value as it is written.
func (r *reader) literal(key string, value hujson.Value) string {
	literal, ok := value.Value.(hujson.Literal)
	if !ok || literal.Kind() == 'n' {
		r.fail(key, value, "needs a string here")
		return ""
	}
	if strings.Contains(literal.String(), userMark) {
		r.fail(key, value, "holds a NUL character")
	}
	return literal.String()
}

// verbatim is literal where a variable would stay text, and match nothing.
func (r *reader) verbatim(key string, value hujson.Value) string {
	text := r.literal(key, value)
	if strings.Contains(text, "${") {
		r.fail(key, value, "takes a name or a pattern here, and no ${…}")
	}
	return text
}

func (r *reader) text(key string, value hujson.Value) string { return r.expanded(key, value, false) }

// argument takes one that has several words for a shell's script.
func (r *reader) argument(key string, value hujson.Value) string {
	return r.expanded(key, value, strings.ContainsAny(stringOf(value), " \n"))
}

func (r *reader) expanded(key string, value hujson.Value, isScript bool) string {
	text, err := r.expand(r.literal(key, value), isScript)
	if err != nil {
		r.fail(key, value, "%v", err)
	}
	return text
}

// list takes a lone value for a list of one. It never returns nil.
func (r *reader) list(key string, value hujson.Value, read func(string, hujson.Value) string) []string {
	texts := []string{}
	for _, element := range elementsOf(value) {
		texts = append(texts, read(key, element))
	}
	return texts
}

func (r *reader) table(key string, value hujson.Value, read func(string, hujson.Value) string) map[string]string {
	if value.Value.Kind() != '{' {
		r.fail(key, value, "must be an object of names and values")
	}
	table := map[string]string{}
	for _, member := range membersOf(value) {
		if member.Value.Value.Kind() != 'n' {
			table[r.verbatim(key, member.Name)] = read(key, member.Value)
		}
	}
	return table
}

func (r *reader) duration(key string, value hujson.Value) time.Duration {
	duration, err := time.ParseDuration(strings.ReplaceAll(r.text(key, value), " ", ""))
	if err != nil || duration <= 0 {
		r.fail(key, value, `must be a time such as "90s" or "5m"`)
	}
	return duration
}

func (r *reader) number(key string, value hujson.Value) int {
	number, err := strconv.Atoi(r.text(key, value))
	if err != nil || number < 1 {
		r.fail(key, value, "must be a whole number above 0")
	}
	return number
}
