package edge

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

// pageSize is large, because many clients read only the first page.
const pageSize = 10_000

// list returns one page of a list, from bytes that are rendered once per change.
func (v view) list(ctx context.Context, kind protocol.Kind, cursor string) (protocol.Object, error) {
	offerings := v.offerings(ctx, kind)
	if !v.isMerged() && offerings[0].list.Frame == nil && v.caller.era() == protocol.Modern {
		return nil, protocol.Errorf(protocol.CodeMethodNotFound, "the service %q has no %s", v.caller.Endpoint.Service, protocol.Lists[kind].Field)
	}
	var what strings.Builder
	what.WriteString(protocol.Lists[kind].Method)
	for _, o := range offerings {
		if o.digest != "" {
			what.WriteString(o.service.Name + o.digest)
		}
	}
	pages := shelved(v, what.String(), func() []protocol.Object { return v.render(kind, offerings) })
	page, err := strconv.Atoi(cmp.Or(cursor, "0"))
	if err != nil || page < 0 || page >= len(pages) {
		return nil, protocol.Errorf(protocol.CodeInvalidParams, "the cursor %.40q is not from this list; list again without one", cursor)
	}
	return pages[page], nil
}

// shown is an entry with the name or URI that the caller knows it by.
type shown struct {
	name string
	*catalog.Entry
}

// shown returns a list's entries: a single service's in its own order and with its
// own names, and else sorted, with names that say whose they are.
func (v view) shown(offerings []offering) []shown {
	var entries []shown
	claims := map[string]int{}
	for _, o := range offerings {
		for _, entry := range o.list.Entries {
			entries = append(entries, shown{entry.Name, entry})
			if entry.MergedName == "" {
				claims[entry.Name]++
			}
		}
	}
	if !v.isMerged() {
		return entries
	}
	for i, entry := range entries {
		if entry.MergedName != "" {
			entries[i].name = entry.MergedName
		} else if _, _, looksAliased := protocol.SplitAlias(entry.Name); looksAliased || claims[entry.Name] > 1 {
			entries[i].name = protocol.AliasURI(entry.Service, entry.Name)
		}
	}
	slices.SortFunc(entries, func(a, b shown) int { return cmp.Compare(a.name, b.name) })
	return entries
}

func (v view) render(kind protocol.Kind, offerings []offering) []protocol.Object {
	var definitions [][]byte
	for _, entry := range v.shown(offerings) {
		if v.isMerged() {
			definitions = append(definitions, entry.As(entry.name, v.caller.era()))
		} else {
			definitions = append(definitions, entry.Definition)
		}
	}
	frame := v.listFrame(offerings)
	var pages []protocol.Object
	for {
		page, n := frame, min(len(definitions), pageSize)
		if n < len(definitions) {
			page = page.WithText("nextCursor", strconv.Itoa(len(pages)+1))
		}
		pages = append(pages, page.With(protocol.Lists[kind].Field, protocol.Array(definitions[:n])))
		if definitions = definitions[n:]; len(definitions) == 0 {
			return pages
		}
	}
}

// listFrame returns the members of a list result beside its entries.
func (v view) listFrame(offerings []offering) protocol.Object {
	isPrivate := v.Policy().RequiresAuth() || slices.ContainsFunc(offerings, func(o offering) bool {
		return v.isPrivate(o.service) || o.list.Frame.Text("cacheScope") == "private"
	})
	var frame protocol.Object
	if !v.isMerged() {
		frame = offerings[0].list.Frame
	} else if v.caller.era() == protocol.Modern {
		frame = frame.WithText("cacheScope", "public").WithMeta(protocol.MetaServerInfo, version.Implementation)
	}
	return v.withCaching(frame, isPrivate)
}
