package config

import (
	"cmp"
	"maps"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// basics are patterns for the variables that every server gets.
var basics = strings.Fields(`PATH HOME USER LOGNAME SHELL TERM TMPDIR TZ LANG LANGUAGE LC_* XDG_*_HOME XDG_RUNTIME_DIR
	HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
	APPDATA LOCALAPPDATA COMSPEC HOMEDRIVE HOMEPATH PATHEXT PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES
	SYSTEMDRIVE SYSTEMROOT TEMP TMP USERNAME USERPROFILE WINDIR`)

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(strings.ToUpper(pattern), strings.ToUpper(name))
		return matched
	})
}

// inherited returns the worker's variables that the entry asks for. Weft's own settings must be named in full.
func (e *Entry) inherited(name string) bool {
	return slices.Contains(e.InheritEnv, name) || matchesAny(e.InheritEnv, name) && !strings.HasPrefix(name, "WEFT_")
}

// Environment returns the variables of the entry's process.
func (e *Entry) Environment() []string {
	environment := []string{}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); matchesAny(basics, name) || e.inherited(name) {
			environment = append(environment, variable)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Env)) {
		environment = append(environment, name+"="+e.Env[name])
	}
	return environment
}

// minSecretLength keeps values such as "true" from blotting out ordinary words.
const minSecretLength = 6

var secretName = regexp.MustCompile(`(?i)key|token|secret|passw|credential|auth`)

// Redactor returns a function that removes the entry's configured values from a text.
func (e *Entry) Redactor() func(string) string {
	secrets := slices.Concat(e.Variables, []string{e.OAuth.ClientSecret})
	for _, variable := range e.Environment() {
		name, value, _ := strings.Cut(variable, "=")
		if _, isOwn := e.Env[name]; isOwn && !matchesAny(basics, name) || secretName.MatchString(name) {
			secrets = append(append(secrets, value), strings.Split(value, "\n")...)
		}
		secrets = append(secrets, urlSecrets(value)...)
	}
	for _, value := range e.Headers {
		_, credential, _ := strings.Cut(value, " ")
		secrets = append(secrets, value, credential)
	}
	for i, arg := range e.Args {
		if name, value, ok := strings.Cut(arg, "="); ok && secretName.MatchString(name) {
			secrets = append(secrets, value)
		} else if strings.HasPrefix(arg, "-") && secretName.MatchString(arg) && i+1 < len(e.Args) {
			secrets = append(secrets, e.Args[i+1])
		}
		secrets = append(secrets, urlSecrets(arg)...)
	}
	secrets = append(secrets, urlSecrets(e.URL)...)

	// The first that matches wins, and a secret may start with another.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range secrets {
		if secret = strings.TrimSpace(secret); len(secret) >= minSecretLength {
			pairs = append(pairs, secret, "[redacted]")
		}
	}
	return strings.NewReplacer(pairs...).Replace
}

func urlSecrets(text string) []string {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" {
		return nil
	}
	password, _ := parsed.User.Password()
	return append(slices.Concat(slices.Collect(maps.Values(parsed.Query()))...), password, parsed.User.String())
}
