package view

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

// pageSize is large, because many clients read only the first page.
const pageSize = 10_000

// List returns one page of a list, from bytes that are rendered once for each change.
// At a service's own endpoint, that service must be in view.
func (v View) List(kind protocol.Kind, rawCursor []byte) (protocol.Object, error) {
	if rawCursor != nil && !protocol.IsString(rawCursor) && string(rawCursor) != "null" {
		return nil, protocol.Errorf(protocol.CodeInvalidParams, `the "cursor" must be a string`)
	}
	if !v.IsMerged() && v.era == protocol.Modern && v.lists(kind)[0].Frame == nil {
		return nil, protocol.Errorf(protocol.CodeMethodNotFound, "the service %q has no %s", v.endpoint.Service, protocol.Lists[kind].Field)
	}
	pages := cached(v, protocol.Lists[kind].Method+v.ownDigests(), func(v View) []protocol.Object { return v.renderPages(kind) })
	cursor := protocol.Text(rawCursor)
	page, err := strconv.Atoi(cmp.Or(cursor, "0"))
	if err != nil || page < 0 || page >= len(pages) {
		return nil, protocol.Errorf(protocol.CodeInvalidParams, "the cursor %.40q is not from this list; list again without one", cursor)
	}
	return pages[page], nil
}

// shownEntry is an entry with the name or URI that the caller knows it by.
type shownEntry struct {
	name string
	*catalog.Entry
	edit policy.Edit
}

// show gives a resource its own URI. Only entries knows whether another service has the same, so that it needs an alias.
func (v View) show(entry *catalog.Entry) shownEntry {
	shown := shownEntry{name: entry.Name, Entry: entry}
	if entry.Kind == protocol.Tools {
		shown.edit = v.selection.Edit(entry.Service, entry.Name)
	}
	if v.IsMerged() {
		shown.name = cmp.Or(shown.edit.Name, entry.MergedName, entry.Name)
	}
	return shown
}

// Definition returns a tool or prompt as the caller's list has it.
func (v View) Definition(entry *catalog.Entry) protocol.Object { return v.definition(v.show(entry)) }

func (v View) definition(entry shownEntry) protocol.Object {
	if !v.IsMerged() {
		return v.withPages(entry.Entry, entry.Definition)
	}
	definition := v.withPages(entry.Entry, entry.As(entry.name, v.era))
	if entry.edit.Description != "" {
		return definition.Without("description").WithText("description", entry.edit.Description)
	}
	return definition
}

// entries returns those of a list that the rules allow: a single service's in its
// own order and with its own names, and else sorted, with names that say whose they are.
func (v View) entries(kind protocol.Kind) []shownEntry {
	var entries []shownEntry
	claims := claims{}
	for _, list := range v.lists(kind) {
		for _, entry := range list.Entries {
			if !v.permitsEntry(entry) {
				continue
			}
			entries = append(entries, v.show(entry))
			if entry.MergedName == "" {
				claims.add(entry)
			}
		}
	}
	if !v.IsMerged() {
		return entries
	}
	for i, entry := range entries {
		_, _, looksAliased := protocol.SplitAlias(entry.Name)
		if entry.MergedName == "" && (looksAliased || protocol.IsPage(entry.Name) || claims.isShared(entry.Entry)) {
			entries[i].name = protocol.AliasURI(entry.Service, entry.Name)
		}
	}
	slices.SortFunc(entries, func(a, b shownEntry) int { return cmp.Compare(a.name, b.name) })
	return entries
}

// claims holds the service that lists a URI or a template, or "" if several do.
type claims map[string]string

func (c claims) add(entry *catalog.Entry) {
	claim := entry.Claim()
	if service, ok := c[claim]; !ok {
		c[claim] = entry.Service
	} else if service != entry.Service {
		c[claim] = ""
	}
}

func (c claims) isShared(entry *catalog.Entry) bool { return c[entry.Claim()] == "" }

func (v View) definitions(kind protocol.Kind) [][]byte {
	if kind == protocol.Tools && v.Compression() != "" {
		return v.ToolIndex().Definitions(v.Compression())
	}
	entries := v.entries(kind)
	definitions := make([][]byte, len(entries))
	for i, entry := range entries {
		definitions[i] = v.definition(entry)
	}
	return definitions
}

func (v View) renderPages(kind protocol.Kind) []protocol.Object {
	definitions, frame := v.definitions(kind), v.listFrame(kind)
	var pages []protocol.Object
	for {
		page, n := frame, min(len(definitions), pageSize)
		if n < len(definitions) {
			page = page.WithText("nextCursor", strconv.Itoa(len(pages)+1))
		}
		pages = append(pages, page.With(protocol.Lists[kind].Field, protocol.Array(definitions[:n])))
		definitions = definitions[n:]
		if len(definitions) == 0 {
			return pages
		}
	}
}

// listFrame returns the members of a list result beside its entries.
func (v View) listFrame(kind protocol.Kind) protocol.Object {
	lists := v.lists(kind)
	isPrivate := v.Rules.RequiresAuth() || v.IsRestricted() || slices.ContainsFunc(lists, func(list serviceList) bool {
		return v.isPrivate(list.service) || list.Frame.Text("cacheScope") == "private"
	})
	var frame protocol.Object
	if !v.IsMerged() {
		frame = lists[0].Frame
	} else if v.era == protocol.Modern {
		frame = frame.WithText("cacheScope", "public").WithMeta(protocol.MetaServerInfo, version.Implementation)
	}
	return v.withCacheHints(frame, isPrivate)
}
