package protocol

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
)

const (
	// MaxServiceName leaves a merged name room for its separator and a hash.
	MaxServiceName = 40
	// maxMergedName leaves room for the prefix that clients add; they stop at 60 or 64.
	maxMergedName = 50
	hashLength    = 7
	separator     = "__"
	aliasScheme   = "weft://"
	pageAliases   = pageScheme + "weft/"
)

var (
	serviceName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9_-]*[A-Za-z0-9])?$`)
	unsafeRune  = regexp.MustCompile(`[^A-Za-z0-9_-]`)
)

// ManagerService is the name of the edges' own tools. No worker can have it.
const ManagerService = "weft"

// CheckServiceName fails for a name that cannot be a subject token and a tool's prefix.
func CheckServiceName(name string) error {
	if len(name) > MaxServiceName || !serviceName.MatchString(name) || strings.Contains(name, separator) {
		return fmt.Errorf(`invalid service name %.60q: use 1 to %d letters, digits, "-" and "_", `+
			`with a letter or digit at each end and no "__"`, name, MaxServiceName)
	}
	return nil
}

// FullName returns <service>__<name>, unaltered.
func FullName(service, name string) string { return service + separator + name }

// MergedName returns the name of a tool or prompt on an endpoint that merges
// services. It depends on nothing else, so it is stable as services come and go.
func MergedName(service, name string) string {
	full := FullName(service, name)
	safe := unsafeRune.ReplaceAllLiteralString(full, "_")
	if safe == full && len(full) <= maxMergedName {
		return full
	}
	return safe[:min(len(safe), maxMergedName-hashLength-1)] + "_" + Digest([]byte(full))[:hashLength]
}

// ServiceOf returns the service that a merged name belongs to.
func ServiceOf(mergedName string) string {
	service, _, _ := strings.Cut(mergedName, separator)
	return service
}

// AliasURI returns a URI, or URI template, that names one service's resource
// even when another service has the same URI. That of a page keeps the scheme, without which clients refuse it.
func AliasURI(service, uri string) string {
	if rest, ok := strings.CutPrefix(uri, pageScheme); ok {
		return pageAliases + service + "/" + rest
	}
	return aliasScheme + service + "/" + uri
}

// SplitAlias undoes AliasURI.
func SplitAlias(alias string) (service, uri string, ok bool) {
	if rest, ok := strings.CutPrefix(alias, pageAliases); ok {
		service, rest, ok = strings.Cut(rest, "/")
		return service, pageScheme + rest, ok
	}
	rest, ok := strings.CutPrefix(alias, aliasScheme)
	if !ok {
		return "", "", false
	}
	return strings.Cut(rest, "/")
}

// Digest returns 32 hexadecimal digits that identify data.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}
