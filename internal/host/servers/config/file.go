package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weft-mcp/weft/protocol"
)

const (
	// maxFileSize leaves room for Claude Code's file, which also holds its history.
	maxFileSize = 32 << 20
	maxEntries  = 1000
	// maxBrackets bounds how deep the parser can recurse.
	maxBrackets = 500_000
)

// Item is one entry of a file that is not disabled.
type Item struct {
	Key, Service string
	// Entry is nil if Err, which names the entry and its line, is not.
	Entry *Entry
	Err   error
	// Files are the others that the entry was read from.
	Files []string
}

// Load reads a file. It fails only if no entry can be told from another.
func Load(path string) ([]Item, error) {
	data, err := readText(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileSize>>20)
	}
	return data, err
}

// source is a file that is being read.
type source struct {
	path string
	data []byte
	root hujson.Value
	// folder holds the file, and workspace is where relative paths start.
	folder, workspace string
	// project is set in the copy for one of Claude Code's projects.
	project  string
	settings []setting

	isCodex, isOpencode, hasBareVariables bool
}

// Parse is Load for the text of the file at path.
func Parse(path string, data []byte) ([]Item, error) {
	entries, err := parseEntries(path, data)
	return readItems(entries), err
}

// parseEntries returns the entries of a file, none of which it has read yet.
func parseEntries(path string, data []byte) ([]reader, error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, fmt.Errorf("%s is empty; %s", path, needsEntries)
	}
	if bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) > maxBrackets {
		return nil, fmt.Errorf("%s has more than %d objects and lists", path, maxBrackets)
	}
	s, parse := &source{path: path, data: data, isCodex: strings.EqualFold(filepath.Ext(path), ".toml")}, parseJSON
	if s.isCodex {
		parse = parseTOML
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	s.root, err = parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	s.locate(absolute)
	entries, err := s.findEntries()
	if len(entries) > maxEntries {
		return nil, fmt.Errorf("%s has more than %d servers", path, maxEntries)
	}
	return entries, err
}

func parseJSON(data []byte) (hujson.Value, error) {
	root, err := hujson.Parse(append(slices.Clip(data), '\n')) // A last comment needs its line break.
	if err == nil {
		return root, nil
	}
	// The parser quotes an invalid literal, which may be a secret that lacks its quotes.
	problem, _, isLiteral := strings.Cut(strings.TrimPrefix(err.Error(), "hujson: "), "invalid literal")
	switch {
	case bytes.Contains(data, []byte("[mcp_servers")):
		problem = `it is no JSON; the name of a TOML file must end in ".toml"`
	case isLiteral:
		problem += `invalid value; text needs straight double quotes, and each \ in it must be written \\`
	}
	return root, errors.New(problem)
}

func readItems(entries []reader) []Item {
	named, keys, claims := map[string]int{}, map[string]int{}, map[string]int{}
	for _, r := range entries {
		named[keyOf(r.entry)]++ // One that is disabled counts too, so that a switch renames no other.
	}
	var items []Item
	var places []string
	for _, r := range entries {
		if r.isDisabled() {
			continue
		}
		item := Item{Key: keyOf(r.entry), Service: ServiceName(keyOf(r.entry))}
		if r.project != "" && named[item.Key] > 1 {
			item.Key, item.Service = r.nameInProject()
		}
		item.Entry, item.Err = r.read(item.Service)
		if r.isLeftOut {
			continue
		}
		item.Files = r.files()
		keys[item.Key]++
		if keys[item.Key] == 1 {
			claims[item.Service]++
		}
		items, places = append(items, item), append(places, fmt.Sprint(r.path, ":", r.errorLine(item.Err)))
	}
	for i := range items {
		item := &items[i]
		if claims[item.Service] > 1 && item.Service != item.Key {
			item.Service = withHash(item.Service, item.Key)
		}
		if keys[item.Key] > 1 {
			item.Err = errors.New("another entry has the same name; rename or remove one")
		}
		if item.Err != nil {
			item.Entry, item.Err = nil, fmt.Errorf("%s: server %.80q: %w", places[i], item.Key, item.Err)
		} else {
			item.Entry.Service = item.Service
		}
	}
	return items
}

func (s *source) line(value hujson.Value) int {
	return 1 + bytes.Count(s.data[:min(value.StartOffset, len(s.data))], []byte("\n"))
}

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9_-]+|__+`)

// ServiceName turns an entry's key into a valid service name. A valid key stays as it is, unless the fabric has taken it.
func ServiceName(key string) string {
	name := strings.Trim(unfitForName.ReplaceAllString(key, "-"), "-_")
	if name == "" {
		return withHash("server", key)
	}
	if len(name) > protocol.MaxServiceName || name == protocol.ManagerService {
		return withHash(name, key)
	}
	return name
}

func withHash(name, key string) string {
	const length = 6
	return name[:min(len(name), protocol.MaxServiceName-length-1)] + "-" + protocol.Digest([]byte(key))[:length]
}
