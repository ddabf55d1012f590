package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/protocol"
)

// maxURI bounds the work of matching a URI against the rules and every service's templates.
const maxURI = 64 << 10

// NeedsLists reports whether Resource will search the lists for the owner of a URI, since neither it nor the endpoint names one.
func (v View) NeedsLists(uri string) bool {
	return uri != "" && len(uri) <= maxURI && v.named(uri).Service == ""
}

// named returns the resource as far as the URI and the endpoint say. Its service may be empty.
func (v View) named(uri string) call.Target {
	if service, own, ok := protocol.SplitAlias(uri); ok && v.IsMerged() && v.Service(service) != nil {
		resource := call.URITarget(service, own)
		resource.Aliased = true
		return resource
	}
	return call.URITarget(v.endpoint.Service, uri)
}

// Resource returns the resource or template that the caller knows by that URI.
func (v View) Resource(uri string) (call.Target, error) {
	if uri == "" {
		return call.Target{}, protocol.Errorf(protocol.CodeInvalidParams, `the params need the "uri" of a resource, as a string`)
	}
	if len(uri) > maxURI {
		return call.Target{}, protocol.Failuref(protocol.TooLarge, "a URI may have %d KiB; the request did not run", maxURI>>10)
	}
	resource := v.named(uri)
	var owners []string
	isListed := false
	if resource.Service == "" {
		owners, isListed = v.Owners(uri)
	} else if v.Permits(resource.Item) {
		owners = []string{resource.Service}
	}
	switch {
	case len(owners) == 1:
		resource.Service = owners[0]
		return resource, nil
	case isListed:
		return call.Target{}, severalHave(uri, owners)
	}
	return call.Target{}, v.unknownResource(uri, resource.Name, owners)
}

func severalHave(uri string, owners []string) error {
	return protocol.Errorf(protocol.CodeInvalidParams, "several services have the resource %.200q; use %s", uri, aliases(owners, uri))
}

func aliases(services []string, uri string) string {
	var aliases []string
	for _, service := range services[:min(len(services), 10)] {
		aliases = append(aliases, protocol.AliasURI(service, uri))
	}
	return fmt.Sprintf("%.2000s", strings.Join(aliases, " or "))
}

// unknownResource never guesses among the candidates, but tells the client how to ask each.
func (v View) unknownResource(asked, own string, candidates []string) error {
	code := protocol.CodeInvalidParams
	if v.era == protocol.Legacy {
		code = protocol.CodeResourceNotFound
	}
	err := protocol.Errorf(code, "no service has the resource %.200q", asked)
	if len(candidates) > 0 {
		err = protocol.Errorf(code, "no service lists the resource %.200q; to ask one all the same, use %s", asked, aliases(candidates, asked))
	}
	err.Data = protocol.Object(nil).WithText("uri", asked)
	matches := func(entry *catalog.Entry) bool {
		if entry.Kind == protocol.Tools {
			return slices.Contains(entry.App.Pages, own) && !v.PermitsURI(entry.Service, own)
		}
		return entry.Name == own || entry.Matches(own)
	}
	if hidden := v.findHidden(matches, protocol.Resources, protocol.Templates, protocol.Tools); hidden != nil {
		return &call.Refusal{Outcome: call.Denied, Service: hidden.Service, Name: own, Err: err}
	}
	return &call.Refusal{Outcome: call.Unknown, Name: own, Err: err}
}

// Owners returns the services that list a URI, as a resource or a tool's page, or, if none does, have a template for it.
// Tools also return links to resources that no list has. For such a URI isListed is false, and the owners
// are the services with a template that resembles it, or else all that could have it.
func (v View) Owners(uri string) (owners []string, isListed bool) {
	const unlisted, resembled, templated, listed = 1, 2, 3, 4
	strongest := unlisted
	for _, service := range v.services() {
		lists := v.listing(service).Lists
		resources, templates := lists[protocol.Resources], lists[protocol.Templates]
		var claim int
		switch {
		case resources.Find(uri) != nil || templates.Find(uri) != nil || lists[protocol.Tools].NamesPage(uri):
			claim = listed
		case slices.ContainsFunc(templates.Entries, func(entry *catalog.Entry) bool { return entry.Matches(uri) }):
			claim = templated
		case service.Manifest.ListsAllURIs:
		case slices.ContainsFunc(templates.Entries, func(entry *catalog.Entry) bool { return entry.Resembles(uri) }):
			claim = resembled
		case v.HasResources(service):
			claim = unlisted
		}
		if claim < strongest || !v.PermitsURI(service.Name, uri) {
			continue
		}
		if claim > strongest {
			owners, strongest = nil, claim
		}
		owners = append(owners, service.Name)
	}
	if _, _, isAlias := protocol.SplitAlias(uri); isAlias && strongest == unlisted {
		return nil, false
	}
	return owners, strongest >= templated
}

// HasResources reports whether a service in view takes resources/read.
func (v View) HasResources(service *catalog.Service) bool {
	listing := v.listing(service)
	return listing.Lists[protocol.Resources].Frame != nil || listing.Lists[protocol.Templates].Frame != nil || listing.Capabilities().Get("resources") != nil
}

// Link returns the resource for a URI that services gave the caller. It fails if several of them, or of those that list it, are in view.
func (v View) Link(givers []string, uri string) (call.Target, error) {
	owners, isListed := v.Owners(uri)
	if !isListed {
		owners = nil
	}
	for _, giver := range givers {
		if v.Service(giver) != nil && v.PermitsURI(giver, uri) && !slices.Contains(owners, giver) {
			owners = append(owners, giver)
		}
	}
	switch len(owners) {
	case 0:
		return call.Target{}, v.unknownResource(uri, uri, nil)
	case 1:
		return call.URITarget(owners[0], uri), nil
	}
	return call.Target{}, severalHave(uri, owners)
}

// ReadResult returns a server's result of resources/read as the caller may see it.
func (v View) ReadResult(resource call.Target, result protocol.Object) protocol.Object {
	if contents := result.Get("contents"); contents != nil && (resource.Aliased || v.IsRestricted()) {
		var permitted [][]byte
		for content := range protocol.Elements(contents) {
			// Reading a directory may return its files, some of which the rules may hide.
			if v.PermitsURI(resource.Service, cmp.Or(protocol.Object(content).Text("uri"), resource.Name)) {
				permitted = append(permitted, WithClientURI(resource, content))
			}
		}
		result = result.With("contents", protocol.Array(permitted))
	}
	return v.withCacheHints(result, v.isPrivate(v.Service(resource.Service)))
}

// WithClientURI returns a resource's content, or the params of its update, with the "uri" as the client knows it.
func WithClientURI(resource call.Target, object protocol.Object) protocol.Object {
	if uri := object.Text("uri"); resource.Aliased && uri != "" {
		return object.WithText("uri", protocol.AliasURI(resource.Service, uri))
	}
	return object
}
