package view

import (
	"slices"
	"strings"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/protocol"
)

// withPages returns a tool's definition with the addresses from which this caller can read its pages.
// A page that the rules hide is left out, so that the client shows the result as text and not a failed read.
func (v View) withPages(entry *catalog.Entry, definition protocol.Object) protocol.Object {
	if entry.App.Pages == nil {
		return definition
	}
	return protocol.EditPages(definition, func(uri string) string { return v.PageAddress(entry.Service, uri) })
}

// PageAddress returns the address by which the caller reads a service's page, or "" if the rules hide it.
//
// Where services are merged it is always the alias. Clients keep the address with a conversation,
// so it must still lead to this service after another has begun to use the same one.
func (v View) PageAddress(service, uri string) string {
	switch {
	case !v.PermitsURI(service, uri):
		return ""
	case v.IsMerged():
		return protocol.AliasURI(service, uri)
	}
	return uri
}

func (v View) hiddenPages(entry *catalog.Entry) (n int) {
	for _, uri := range entry.App.Pages {
		if !v.PermitsURI(entry.Service, uri) {
			n++
		}
	}
	return n
}

// PageTool returns the tool that a page means by a name which is in no list, or nil.
//
// A page has its server's own names built in, and its client passes them on without saying which page calls.
// So the name must belong to exactly one of the apps that the caller can open. An app counts even if the rules
// deny it this tool: its page must then be refused, and not served by another server's tool.
func (v View) PageTool(name string) (*catalog.Entry, error) {
	var found []*catalog.Entry
	var permitted []string
	for _, list := range v.lists(protocol.Tools) {
		tool := list.Find(name)
		switch {
		case tool == nil || !list.HasApp || tool.App.HiddenFromPages:
		case v.permitsEntry(tool):
			found, permitted = append(found, tool), append(permitted, v.show(tool).name)
		case slices.ContainsFunc(list.Entries, v.opensPage):
			found = append(found, tool)
		}
	}
	switch {
	case len(permitted) > 1:
		return nil, protocol.Errorf(protocol.CodeInvalidParams,
			"several apps have the tool %.200q, so it did not run; call %s, or connect to a view with only one of them",
			name, strings.Join(permitted[:min(len(permitted), 10)], " or "))
	case len(found) == 1 && len(permitted) == 1:
		return found[0], nil
	}
	return nil, nil
}

func (v View) opensPage(tool *catalog.Entry) bool {
	return v.hiddenPages(tool) < len(tool.App.Pages) && v.permitsEntry(tool)
}

// isDeniedToPage reports whether the rules alone keep a page from calling a tool by that name.
func (v View) isDeniedToPage(tool *catalog.Entry, name string) bool {
	if tool.Name != name || v.permitsEntry(tool) {
		return false
	}
	service := v.Service(tool.Service)
	return service != nil && v.listing(service).Lists[protocol.Tools].HasApp
}
