package view

import (
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/protocol"
)

// Owner returns the name of the service that a tool's or prompt's name leads to, whether or not there is one.
func (v View) Owner(name string) string {
	service, _ := v.split(name)
	return service
}

// split also returns the server's own name, unless the name is a merged one, which may have been shortened.
func (v View) split(name string) (service, own string) {
	if service, own, ok := v.selection.Renamed(name); ok {
		return service, own
	}
	if !v.IsMerged() {
		return v.endpoint.Service, name
	}
	return protocol.ServiceOf(name), ""
}

// Find returns the entry that a name could stand for in a manifest of its Owner, whatever the rules say of it, or nil.
func (v View) Find(manifest *catalog.Manifest, kind protocol.Kind, name string) *catalog.Entry {
	list := manifest.Listings[v.era].Lists[kind]
	if _, own := v.split(name); own != "" {
		return list.Find(own)
	}
	return list.FindMerged(name)
}

// Shows reports whether the caller's lists have an entry, which may be nil, under exactly that name.
func (v View) Shows(entry *catalog.Entry, name string) bool {
	return entry != nil && v.permitsEntry(entry) && v.show(entry).name == name
}

// MayShow reports whether the rules could allow a name whose service has not listed anything yet.
func (v View) MayShow(name string) bool {
	service, own := v.split(name)
	if own == "" {
		own = ownName(name)
	}
	return v.PermitsService(service) || v.Permits(policy.Item{Service: service, Name: own, Effect: policy.Reads})
}

// UnknownName returns the error for a tool or prompt that the view does not show. It suggests similar names.
func (v View) UnknownName(kind protocol.Kind, name string) error {
	var names []string
	for _, entry := range v.entries(kind) {
		if !entry.App.HiddenFromModel { // The model reads the error.
			names = append(names, entry.name)
		}
	}
	err := protocol.Errorf(protocol.CodeInvalidParams, "unknown %s %.200q%s", protocol.Lists[kind].Noun, name, suggest(name, names))
	hidden := v.findHidden(func(entry *catalog.Entry) bool { return v.show(entry).name == name }, kind)
	if hidden == nil && kind == protocol.Tools {
		hidden = v.findHidden(func(entry *catalog.Entry) bool { return v.isDeniedToPage(entry, name) }, kind)
	}
	if hidden != nil {
		return &call.Refusal{Outcome: call.Denied, Service: hidden.Service, Name: hidden.Name, Err: err}
	}
	return &call.Refusal{Outcome: call.Unknown, Name: name, Err: err}
}
