package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

// Limits of one service.
const (
	maxManifestSize = 24 << 20
	maxEntries      = 20_000
	maxFaults       = 100
)

// Manifest is a bus.Manifest that has been checked and indexed. It is immutable.
type Manifest struct {
	// Digest identifies the content.
	Digest    string
	Listings  [protocol.EraCount]*Listing
	PerCaller bool
	Isolation bus.Isolation
	Traits
	Tasks protocol.TaskModes
	// Skipped says which entries were left out, and why.
	Skipped []error
	// Faults tells an operator of the first entries that were left out, or that merged lists cannot show as they are.
	Faults []string

	raw []byte
}

// HasQueue reports whether tasks can wait for the service, which then stays listed with no instance.
func (m *Manifest) HasQueue() bool {
	for _, mode := range m.Tasks {
		if mode.IsImmediate() {
			return true
		}
	}
	return false
}

// Has reports whether the manifest lists an entry of that kind and name.
func (m *Manifest) Has(entry *Entry, era protocol.Era) bool {
	return m.Listings[era].Lists[entry.Kind].Find(entry.Name) != nil
}

// Listing is what a service shows to the clients of one era.
type Listing struct {
	// Hello is the result of that era's handshake.
	Hello      protocol.Object
	ServerInfo protocol.Object
	Lists      [protocol.KindCount]*List
}

// Capabilities returns the server's capabilities.
func (l *Listing) Capabilities() protocol.Object { return l.Hello.Object("capabilities") }

// List is one of a service's lists, in the server's order.
type List struct {
	// Frame is the server's result less its entries, or nil if it has no such list.
	Frame   protocol.Object
	Entries []*Entry
	// HasApp says that some tool uses MCP Apps.
	HasApp bool

	byName, byMergedName map[string]*Entry
	pages                map[string]bool
}

// NamesPage reports whether a tool of the list has that page, which no list of resources need have.
func (l *List) NamesPage(uri string) bool { return l.pages[uri] }

// Find returns the entry with the server's own name or URI, or nil.
func (l *List) Find(name string) *Entry { return l.byName[name] }

// FindMerged returns the tool or prompt with that merged name, or nil.
func (l *List) FindMerged(name string) *Entry { return l.byMergedName[name] }

// add keeps the first of entries that have one name. It reports whether this is the first.
func (l *List) add(entry *Entry) bool {
	if l.byName == nil {
		l.byName, l.byMergedName, l.pages = map[string]*Entry{}, map[string]*Entry{}, map[string]bool{}
	}
	if l.byName[entry.Name] != nil || l.byMergedName[entry.MergedName] != nil {
		return false
	}
	l.Entries, l.byName[entry.Name] = append(l.Entries, entry), entry
	if entry.MergedName != "" {
		l.byMergedName[entry.MergedName] = entry
	}
	l.HasApp = l.HasApp || entry.App.IsDeclared
	for _, uri := range entry.App.Pages {
		l.pages[uri] = true
	}
	return true
}

// ParseManifest reads a worker's manifest, which must be valid JSON. It leaves
// out entries that clients would reject, because they would reject the whole list.
func ParseManifest(service string, raw []byte) (*Manifest, error) {
	if len(raw) > maxManifestSize {
		return nil, fmt.Errorf("the manifest is larger than %d MiB", maxManifestSize>>20)
	}
	// One stray byte would make strict clients fail every merged list.
	raw = bytes.ToValidUTF8(raw, []byte("\uFFFD"))
	var wire bus.Manifest
	if err := json.Unmarshal(raw, &wire); err != nil {
		return nil, fmt.Errorf("the manifest is malformed: %w", err)
	}
	if len(wire.Legacy)+len(wire.Modern) == 0 && !wire.PerCaller {
		return nil, errors.New(`the manifest has neither "legacy" nor "modern"`)
	}
	if !slices.Contains([]bus.Isolation{bus.Shared, bus.PerUser, bus.PerSession}, wire.Isolation) {
		return nil, fmt.Errorf("the manifest has the unknown isolation %.40q", wire.Isolation)
	}
	if err := wire.Tasks.Check(); err != nil {
		return nil, err
	}
	m := &Manifest{Digest: protocol.Digest(raw), PerCaller: wire.PerCaller, Isolation: wire.Isolation, Traits: traitsOf(&wire), Tasks: wire.Tasks, raw: raw}
	var offers [protocol.EraCount]bus.Offer
	for era := range protocol.EraCount {
		offers[era] = *wire.Offer(era)
		if len(offers[era]) == 0 {
			offers[era] = *wire.Offer(era.Other())
		}
		m.Listings[era] = newListing(service, era, offers[era])
	}
	newest := protocol.Legacy
	if len(wire.Modern) > 0 {
		newest = protocol.Modern
	}
	for kind := range protocol.KindCount {
		if err := m.addLists(service, kind, offers, newest); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (m *Manifest) addFault(fault string) {
	if len(m.Faults) < maxFaults && !slices.Contains(m.Faults, fault) {
		m.Faults = append(m.Faults, fault)
	}
}

// addEntry adds a definition to one of the manifest's lists, if it can be listed.
func (m *Manifest) addEntry(list *List, service string, kind protocol.Kind, definition protocol.Object, era protocol.Era) {
	entry, err := newEntry(service, kind, definition, era)
	switch {
	case err != nil:
		m.Skipped = append(m.Skipped, err)
		m.addFault("left out " + err.Error())
	case !list.add(entry):
		m.addFault(fmt.Sprintf("left out a second %s %.80q", protocol.Lists[kind].Noun, entry.Name))
	case entry.merged.Faults != nil:
		m.addFault(fmt.Sprintf("the %s %.80q: %s", protocol.Lists[kind].Noun, entry.Name, strings.Join(entry.merged.Faults, "; ")))
	}
}

func (m *Manifest) addLists(service string, kind protocol.Kind, offers [protocol.EraCount]bus.Offer, newest protocol.Era) error {
	names := protocol.Lists[kind]
	var list List
	var parsed []byte
	for era, offer := range offers {
		result := offer[names.Method]
		// Most servers list the same in both eras, which then share the entries.
		if entries := result.Get(names.Field); !bytes.Equal(entries, parsed) {
			list, parsed = List{}, entries
			for definition := range protocol.Elements(entries) {
				if len(list.Entries)+len(m.Skipped) >= maxEntries {
					return fmt.Errorf("the manifest has more than %d %s", maxEntries, names.Field)
				}
				m.addEntry(&list, service, kind, definition, newest)
			}
		}
		framed := list
		if result != nil {
			framed.Frame = result.Without(names.Field, "nextCursor")
		}
		m.Listings[era].Lists[kind] = &framed
	}
	return nil
}

// newListing takes the handshake of the era from the offer, or words the other era's for it.
func newListing(service string, era protocol.Era, offer bus.Offer) *Listing {
	hello, isOwn := offer[era.Hello()]
	if !isOwn {
		hello = offer[era.Other().Hello()]
	}
	info := hello.Object("serverInfo")
	if info == nil {
		info = hello.Object("_meta").Object(protocol.MetaServerInfo)
	}
	info = info.WithDefault("name", protocol.Quote(service)).WithDefault("version", protocol.Quote("0"))
	if !isOwn {
		hello = hello.Without("protocolVersion", "serverInfo", "supportedVersions", "_meta", "resultType", "ttlMs", "cacheScope")
	}
	if hello.Object("capabilities") == nil {
		var capabilities protocol.Object
		for _, list := range protocol.Lists {
			if offer[list.Method] != nil {
				capabilities = capabilities.With(list.Capability, []byte(`{"listChanged":true}`))
			}
		}
		hello = hello.With("capabilities", protocol.Marshal(capabilities))
	}
	if era == protocol.Legacy {
		hello = hello.With("serverInfo", info)
	} else {
		hello = hello.WithMeta(protocol.MetaServerInfo, info)
	}
	return &Listing{Hello: hello, ServerInfo: info}
}

// union merges the manifests of a service's instances. The first definition of a name wins.
func union(manifests []*Manifest) *Manifest {
	if len(manifests) == 1 {
		return manifests[0]
	}
	merged := &Manifest{Isolation: manifests[0].Isolation, Traits: manifests[0].Traits, Tasks: manifests[0].Tasks}
	for era := range protocol.EraCount {
		listing := *manifests[0].Listings[era]
		for kind := range protocol.KindCount {
			list := &List{}
			for _, m := range manifests {
				other := m.Listings[era].Lists[kind]
				if list.Frame == nil {
					list.Frame = other.Frame
				}
				for _, entry := range other.Entries {
					list.add(entry)
				}
			}
			listing.Lists[kind] = list
		}
		merged.Listings[era] = &listing
	}
	for _, m := range manifests {
		merged.Digest, merged.PerCaller = protocol.Digest([]byte(merged.Digest+m.Digest)), merged.PerCaller || m.PerCaller
		for _, fault := range m.Faults {
			merged.addFault(fault)
		}
	}
	return merged
}
