package policy

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weft-mcp/weft/bus"
)

type config struct {
	Auth *authConfig `yaml:"auth"`
}

type authConfig struct {
	Keys []keyConfig `yaml:"keys"`
}

type keyConfig struct {
	User      text   `yaml:"user"`
	Key       text   `yaml:"key"`
	KeySHA256 text   `yaml:"key_sha256"`
	Roles     []text `yaml:"roles"`
}

// text is a value as it was typed, with ${VAR} expanded, and its line for errors.
type text struct {
	value string
	line  int
}

var variable = regexp.MustCompile(`\$\{[^}]*\}`)

// UnmarshalYAML expands variables after parsing, so their values are never read as YAML.
func (t *text) UnmarshalYAML(node *yaml.Node) (err error) {
	if node.Kind != yaml.ScalarNode {
		return fmt.Errorf("line %d: expected one value; put a ${VARIABLE} in quotes", node.Line)
	}
	t.line = node.Line
	t.value = strings.TrimSpace(variable.ReplaceAllStringFunc(node.Value, func(reference string) string {
		name := reference[2 : len(reference)-1]
		value := os.Getenv(name)
		if value == "" {
			err = fmt.Errorf("line %d: the variable %s is not set", node.Line, name)
		}
		return value
	}))
	return err
}

// Load reads a configuration file.
func Load(path string) (*Policy, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}

func parse(data []byte) (*Policy, error) {
	var c config
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(&c); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	p := &Policy{keys: map[[sha256.Size]byte]*Identity{}}
	if c.Auth == nil {
		return p, nil
	}
	if len(c.Auth.Keys) == 0 {
		return nil, errors.New(`"auth" has no keys; add one, or remove "auth" to let everyone in`)
	}
	for _, key := range c.Auth.Keys {
		if err := p.addKey(key); err != nil {
			return nil, fmt.Errorf("line %d: %w", max(key.User.line, key.Key.line, key.KeySHA256.line), err)
		}
	}
	return p, nil
}

func (p *Policy) addKey(key keyConfig) error {
	identity := &Identity{User: key.User.value}
	if identity.User == "" || identity.User == bus.Anonymous {
		return fmt.Errorf(`a key needs a "user" other than %q`, bus.Anonymous)
	}
	if (key.Key.value == "") == (key.KeySHA256.value == "") {
		return fmt.Errorf(`the user %q needs either "key" or "key_sha256"`, identity.User)
	}
	hash := sha256.Sum256([]byte(key.Key.value))
	if key.KeySHA256.value != "" {
		decoded, err := hex.DecodeString(key.KeySHA256.value)
		if err != nil || len(decoded) != len(hash) {
			return fmt.Errorf(`the "key_sha256" of %q must be 64 hexadecimal digits`, identity.User)
		}
		hash = [sha256.Size]byte(decoded)
	}
	if other := p.keys[hash]; other != nil {
		return fmt.Errorf("the users %q and %q have the same key", other.User, identity.User)
	}
	for _, role := range key.Roles {
		identity.Roles = append(identity.Roles, role.value)
	}
	p.keys[hash] = identity
	return nil
}
