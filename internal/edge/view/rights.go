package view

import (
	"slices"
	"strings"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/protocol"
)

// Permits asks the rules. Every list, call and notification passes here.
func (v View) Permits(item policy.Item) bool { return v.rights.Decide(v.selection, item).Allowed }

// PermitsURI is Permits for a resource.
func (v View) PermitsURI(service, uri string) bool {
	return v.Permits(call.URITarget(service, uri).Item)
}

// PermitsService reports whether the rules allow a service as such, and not only some of its entries.
func (v View) PermitsService(service string) bool { return v.Permits(call.ServiceTarget(service).Item) }

// permitsEntry also hides a page's own tools from a compressed endpoint. Elsewhere the client keeps them from the model.
func (v View) permitsEntry(entry *catalog.Entry) bool {
	if entry.App.HiddenFromModel && v.Compression() != "" {
		return false
	}
	return v.Permits(call.EntryTarget(entry).Item)
}

// IsRestricted reports whether the rules can hide anything from this view.
func (v View) IsRestricted() bool { return !v.rights.AllowsAll() || v.selection != nil }

// mayKnow reports whether the caller may learn that a service exists: if the rules
// allow it as such, or anything that it lists.
func (v View) mayKnow(service *catalog.Service) bool {
	return v.PermitsService(service.Name) || v.servicesWithPermittedEntries()[service.Name]
}

func (v View) servicesWithPermittedEntries() map[string]bool {
	return cached(v, "known", func(v View) map[string]bool {
		known := map[string]bool{}
		for _, service := range v.Snapshot.Services {
			if service.Manifest != nil {
				lists := service.Manifest.Listings[v.era].Lists
				known[service.Name] = slices.ContainsFunc(lists[:], func(list *catalog.List) bool { return slices.ContainsFunc(list.Entries, v.permitsEntry) })
			}
		}
		return known
	})
}

// Method resolves a method that MCP does not define, which only a service's own endpoint passes on.
func (v View) Method(method string) (call.Target, error) {
	if v.IsMerged() {
		return call.Target{}, protocol.Errorf(protocol.CodeMethodNotFound,
			"unknown method %.80q; a service's own methods are at /services/<name>/mcp", method)
	}
	item := policy.Item{Service: v.endpoint.Service, Name: method, Effect: policy.Writes}
	// A lenient server could take "Tools/Call" for the real one, so no spelling of what the rules cover passes.
	family, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(method)), "/")
	isCovered := slices.Contains([]string{"tools", "prompts", "resources", "completion"}, family)
	if v.IsRestricted() && (isCovered || !v.Permits(item)) {
		err := protocol.Errorf(protocol.CodeMethodNotFound, "unknown method %.80q", method)
		return call.Target{}, &call.Refusal{Outcome: call.Denied, Service: item.Service, Err: err}
	}
	return call.Target{Item: item}, nil
}

// findHidden returns a matching entry among the services that the rules can hide, or nil.
// The caller is told that it does not exist, but its record must say that it was denied.
func (v View) findHidden(matches func(*catalog.Entry) bool, kinds ...protocol.Kind) *catalog.Entry {
	services := []*catalog.Service{v.Manager}
	if v.IsRestricted() {
		services = append(services, v.Snapshot.Services...)
	}
	for _, service := range services {
		if service == nil || service.Manifest == nil || !v.Covers(service.Name) {
			continue
		}
		for _, kind := range kinds {
			entries := service.Manifest.Listings[v.era].Lists[kind].Entries
			if i := slices.IndexFunc(entries, matches); i >= 0 {
				return entries[i]
			}
		}
	}
	return nil
}
