package config

import (
	"os"

	"github.com/weft-mcp/weft/internal/host/sandbox"
)

// Places is where the entries of a file keep what others must not read. An entry that is
// disabled or broken counts too, since its users' folders and the files with its secrets are still there.
type Places struct {
	Specs []*sandbox.Spec
	Files []string
}

// LoadWithPlaces is Load, and also reads as much of each entry's paths as it can.
func LoadWithPlaces(path string) (items []Item, places Places, err error) {
	data, err := readText(path)
	if err != nil {
		return nil, places, err
	}
	entries, err := parseEntries(path, data)
	for _, r := range entries {
		e := &Entry{Dir: r.workspace}
		r.readKeys(e)
		spec := e.SandboxSpec()
		spec.OnlyHides = true
		places.Specs = append(places.Specs, spec)
		for _, file := range r.files() {
			if info, err := os.Stat(file); err == nil && !info.IsDir() {
				places.Files = append(places.Files, file)
			}
		}
	}
	return readItems(entries), places, err
}
