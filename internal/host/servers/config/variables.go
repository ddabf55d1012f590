package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/weft-mcp/weft/internal/redact"
)

var (
	// opening finds the start of ${…}, of opencode's {env:…} and {file:…}, and of $NAME and $(command).
	opening = regexp.MustCompile(`\$\{|\{(?:env|file):|\$(?:[A-Za-z_]\w*|\()`)
	// plainReference is NAME, with or without a default.
	plainReference = regexp.MustCompile(`(?s)^(env:)?([A-Za-z_/][\w.()/-]*)(:-.*)?$`)
	// nestedName is a name that is made from another reference.
	nestedName = regexp.MustCompile(`^(env:|input:)?(\w[\w.-]*)?(\$\{|\{env:)`)
	// editorsReference is one such as ${config:a.b} or ${{ secrets.A }}, which no shell has.
	editorsReference = regexp.MustCompile(`^([A-Za-z]\w*:[A-Za-z_]|\{)`)
	// scriptsObject is the body of an object in JavaScript or jq, such as {env:process.env} or {file: .name}.
	scriptsObject = regexp.MustCompile(`^\w+:\s|[,"']|^env:.*process\.env`)
)

// beforeVariable are the characters after which a "$" starts a word. Elsewhere it may be part of a password or a query.
const beforeVariable = " \t\n=:/,;\"'"

// errForShell says that a text only looks like a reference. It stays, for the shell that the entry may start.
var errForShell = errors.New("no reference")

// expand replaces each reference once: what a variable holds is never expanded in turn.
func (r *reader) expand(text string, isScript bool) (string, error) {
	var expanded strings.Builder
	var first error
	for at := opening.FindStringIndex(text); at != nil; at = opening.FindStringIndex(text) {
		start, end := at[0], at[1]
		value, err := "", errForShell
		if brace := strings.IndexByte(text[start:end], '{'); brace < 0 {
			isInWord := start > 0 && !strings.Contains(beforeVariable, text[start-1:start]) || start == 0 && expanded.Len() > 0
			value, err = r.bareVariable(text[start+1:end], isScript || isInWord)
		} else if body, isClosed := inBraces(text[start+brace:]); isClosed && (brace > 0 || r.isOpencode || !scriptsObject.MatchString(body)) {
			end = start + brace + len(body) + len("{}")
			value, err = r.reference(body)
		}
		if errors.Is(err, errForShell) {
			value, err, end = text[start:at[1]], nil, at[1]
		}
		expanded.WriteString(text[:start] + value)
		text, first = text[end:], cmp.Or(first, err)
	}
	return expanded.String() + text, first
}

// inBraces returns what lies between the brace that begins a text and the one that closes it.
func inBraces(text string) (body string, isClosed bool) {
	depth := 0
	for i := range len(text) {
		switch text[i] {
		case '{':
			depth++
		case '}':
			depth--
		}
		if depth == 0 {
			return text[1:i], true
		}
	}
	return "", false
}

func (r *reader) reference(body string) (string, error) {
	scope, rest, _ := strings.Cut(body, ":")
	switch parts := plainReference.FindStringSubmatch(body); {
	case nestedName.MatchString(body):
		return "", errors.New("makes the name of a variable from another, such as ${user.id}, which Weft cannot; write the whole name")
	case parts != nil && parts[1] == "":
		return r.builtInOrVariable(parts[2], parts[3])
	case parts != nil:
		return r.variable(parts[2], parts[3])
	case scope == "input":
		return r.input(rest)
	case scope == "file":
		return r.fileText(rest)
	case scope == "env" || editorsReference.MatchString(body):
		shown := strings.TrimSuffix(redact.Name(scope)+":"+redact.Name(rest), ":")
		return "", fmt.Errorf("uses ${%s}, which only its editor can fill in; use ${NAME} and set that variable", shown)
	}
	return "", errForShell
}

// bareVariable takes $NAME, which is a variable only in some clients' files. With mayBeText, one that is not set stays.
func (r *reader) bareVariable(name string, mayBeText bool) (string, error) {
	switch _, isSet := os.LookupEnv(name); {
	case !r.hasBareVariables || mayBeText && !isSet:
		return "", errForShell
	case name == "(":
		return "", errors.New("uses the output of a command, which Weft does not run; use ${NAME} or {file:PATH}")
	}
	return r.variable(name, "")
}

func (r *reader) builtInOrVariable(name, fallback string) (string, error) {
	switch name {
	case "user.id":
		return userMark, nil
	case "workspaceFolder", "workspaceRoot":
		return r.workspace, nil
	case "workspaceFolderBasename":
		return filepath.Base(r.workspace), nil
	case "userHome":
		return os.UserHomeDir()
	case "pathSeparator", "/":
		return string(filepath.Separator), nil
	}
	return r.variable(name, fallback)
}

// variable takes a fallback with its ":-".
func (r *reader) variable(name, fallback string) (value string, err error) {
	value, isSet := os.LookupEnv(name)
	switch {
	case value == "" && fallback != "":
		value, err = r.expand(strings.TrimPrefix(fallback, ":-"), false)
	case !isSet:
		return "", fmt.Errorf("uses the variable %s, which is not set; set it, or write ${%[1]s:-default}", redact.Name(name))
	case !matchesAny(basics, name):
		r.variables = append(r.variables, value)
	}
	r.secretVariables = append(r.secretVariables, credentialsNamed(name, value)...)
	return value, err
}

// usualVariable matches a name that is safe to quote, where people also paste the secret itself.
var usualVariable = regexp.MustCompile(`^[A-Z\d]{1,15}(_[A-Z\d]{1,15}){0,7}$`)

// namedVariable reads a value that is the name of a variable.
func (r *reader) namedVariable(key string, at hujson.Value) string {
	name := strings.TrimSpace(r.verbatim(key, at))
	value, _ := r.variable(name, "")
	switch {
	case value != "":
	case usualVariable.MatchString(name):
		r.fail(key, at, "names the variable %s, which is not set", name)
	default:
		r.fail(key, at, "names a variable which is not set; it takes a name, and not the secret itself")
	}
	return value
}

// fileText reads a file that holds one value. A relative path starts at the servers file's own folder, as in opencode.
func (r *reader) fileText(path string) (string, error) {
	path, err := r.expand(path, false)
	switch {
	case err != nil:
		return "", err
	case strings.Contains(path, userMark):
		return "", errors.New("names a file with ${user.id}, " + readOnce)
	}
	path = resolve(path, r.folder)
	r.valueFiles = append(r.valueFiles, path)
	data, err := readText(path)
	value := strings.TrimSpace(string(data))
	switch {
	case err != nil:
		return "", fmt.Errorf("names a file that cannot be read: %w", err)
	case strings.Contains(value, userMark):
		return "", fmt.Errorf("names %s, which holds a NUL character", path)
	}
	r.variables, r.secretVariables = append(r.variables, value), append(r.secretVariables, credentialsNamed(filepath.Base(path), value)...)
	return value, nil
}

const readOnce = `but Weft reads it once for all users; give the server that path in "args" or "env", for it to read`

var (
	wordStart     = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	notInVariable = regexp.MustCompile(`[^A-Za-z0-9]+`)
)

// input takes from the environment what VS Code would ask its user.
func (r *reader) input(id string) (string, error) {
	declared := null
	for _, input := range slices.Concat(elementsOf(valueAt(r.root, "inputs")), elementsOf(valueAt(r.root, "mcp", "inputs"))) {
		if stringOf(valueAt(input, "id")) == id {
			declared = input
		}
	}
	name := strings.ToUpper(notInVariable.ReplaceAllString(wordStart.ReplaceAllString(id, "${1}_$2"), "_"))
	if matchesAny(basics, name) {
		name = "INPUT_" + name // An input named "path" or "user" does not mean the worker's own.
	} else if _, isSet := os.LookupEnv(id); isSet {
		name = id
	}
	value, err := r.variable(name, "")
	switch fallback := valueAt(declared, "default"); {
	case err != nil && !isNull(fallback) && !strings.Contains(stringOf(fallback), "input:"):
		value, err = r.expand(strings.ReplaceAll(stringOf(fallback), userMark, ""), false)
	case err != nil && isNull(declared) && redact.Name(id) != id: // It may be a secret in the wrong place.
		err = fmt.Errorf(`uses ${input:%s}, which "inputs" does not have`, redact.Name(id))
	case err != nil:
		err = fmt.Errorf("uses ${input:%.80s}, which Weft takes from the variable %.80s; set that", id, name)
	}
	if written(valueAt(declared, "password")) == "true" {
		r.secretVariables = append(r.secretVariables, value)
	}
	return value, err
}

func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return filepath.Join(home, path[1:])
	}
	return path
}

func resolve(path, dir string) string {
	path = expandHome(path)
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}
