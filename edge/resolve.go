package edge

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/sessions"
)

// resolveName returns the tool or prompt that the caller knows by that name.
func (v view) resolveName(ctx context.Context, kind protocol.Kind, name string) (*catalog.Entry, error) {
	noun := protocol.Lists[kind].Noun
	if name == "" {
		return nil, protocol.Errorf(protocol.CodeInvalidParams, `the params need the "name" of a %s, as a string`, noun)
	}
	entry, unlisted := v.find(ctx, kind, name)
	if entry != nil && v.permits(entryItem(entry)) && v.show(entry).name == name {
		v.caller.subject.service, v.caller.subject.name = entry.Service, entry.Name
		return entry, nil
	}
	if unlisted != nil {
		return nil, unlisted
	}
	if service := v.snapshot.Service(protocol.ServiceOf(name)); v.isMerged() && service != nil && service.Manifest == nil && v.mayKnow(service) {
		v.caller.subject.service = service.Name
		return nil, noInstance(service.Name, service)
	}
	v.refuseUnseen(func(entry *catalog.Entry) bool { return v.show(entry).name == name }, kind)
	var names []string
	for _, entry := range v.shown(v.offerings(ctx, kind)) {
		names = append(names, entry.name)
	}
	return nil, protocol.Errorf(protocol.CodeInvalidParams, "unknown %s %.200q%s", noun, name, suggest(name, names))
}

// find returns the entry that a name could stand for, whatever the rules say of it.
// An error says that the caller's own lists could not be had, so that the entry is from the common ones.
func (v view) find(ctx context.Context, kind protocol.Kind, name string) (*catalog.Entry, error) {
	owner, own, isOwn := v.selection.Renamed(name)
	if !isOwn {
		owner, own, isOwn = cmp.Or(v.caller.Endpoint.Service, protocol.ServiceOf(name)), name, !v.isMerged()
	}
	service := v.service(owner)
	if service == nil {
		return nil, nil
	}
	in := func(manifest *catalog.Manifest) *catalog.Entry {
		list := manifest.Listings[v.caller.era()].Lists[kind]
		if isOwn {
			return list.Find(own)
		}
		return list.FindMerged(name)
	}
	common := in(service.Manifest)
	if !service.Manifest.PerCaller {
		return common, nil
	}
	personal, err := v.personalManifest(ctx, service, common)
	if err != nil {
		v.caller.subject.service = service.Name
	}
	return in(personal), err
}

// suggest returns a phrase with up to three names that are close to a wrong one, or "".
func suggest(wrong string, names []string) string {
	const longestName, most = 128, 3
	if len(wrong) > longestName {
		return ""
	}
	wrong = strings.ToLower(wrong)
	distances := map[string]int{}
	var near []string
	for _, name := range names {
		if len(name) > longestName {
			continue
		}
		// A model often leaves out the service, or adds one where there is none.
		lower := strings.ToLower(name)
		distance := min(levenshtein.ComputeDistance(wrong, lower), 1+levenshtein.ComputeDistance(ownName(wrong), ownName(lower)))
		if distance <= 2+len(ownName(wrong))/8 {
			near, distances[name] = append(near, name), distance
		}
	}
	if len(near) == 0 {
		return ""
	}
	slices.SortStableFunc(near, func(a, b string) int { return distances[a] - distances[b] })
	return "; did you mean " + strings.Join(near[:min(len(near), most)], " or ") + "?"
}

func ownName(name string) string {
	return strings.TrimPrefix(name, protocol.FullName(protocol.ServiceOf(name), ""))
}

// maxURI bounds the work of matching a URI against the rules and every service's templates.
const maxURI = 64 << 10

// resolveURI returns the resource or template that the caller knows by that URI.
func (v view) resolveURI(ctx context.Context, uri string) (sessions.Subscription, error) {
	if uri == "" {
		return sessions.Subscription{}, protocol.Errorf(protocol.CodeInvalidParams, `the params need the "uri" of a resource, as a string`)
	}
	if len(uri) > maxURI {
		return sessions.Subscription{}, protocol.Failuref(protocol.TooLarge, "a URI may have %d KiB; the request did not run", maxURI>>10)
	}
	resource := sessions.Subscription{Service: v.caller.Endpoint.Service, URI: uri}
	if service, own, ok := protocol.SplitAlias(uri); ok && v.isMerged() && v.service(service) != nil {
		resource = sessions.Subscription{Service: service, URI: own, Aliased: true}
	}
	var owners []string
	if resource.Service == "" {
		owners = v.owners(ctx, uri)
	} else if v.permits(uriItem(resource.Service, resource.URI)) {
		owners = []string{resource.Service}
	}
	switch v.caller.subject.name = resource.URI; len(owners) {
	case 1:
		resource.Service, v.caller.subject.service = owners[0], owners[0]
		return resource, nil
	case 0:
		isIt := func(entry *catalog.Entry) bool { return entry.Name == resource.URI || entry.Matches(resource.URI) }
		v.refuseUnseen(isIt, protocol.Resources, protocol.Templates)
		code := protocol.CodeInvalidParams
		if v.caller.era() == protocol.Legacy {
			code = protocol.CodeResourceNotFound
		}
		err := protocol.Errorf(code, "no service has the resource %.200q", uri)
		err.Data = protocol.Object(nil).WithText("uri", uri)
		return sessions.Subscription{}, err
	default:
		aliases := owners[:min(len(owners), 10)]
		for i, service := range aliases {
			aliases[i] = protocol.AliasURI(service, uri)
		}
		return sessions.Subscription{}, protocol.Errorf(protocol.CodeInvalidParams,
			"several services have the resource %.200q; use %.2000s", uri, strings.Join(aliases, " or "))
	}
}

// owners returns the services with the strongest claim to a URI. Tools return
// links to resources that no list has, so a weak claim counts if nobody has a better one.
func (v view) owners(ctx context.Context, uri string) []string {
	const unlisted, sameScheme, templated, listed = 1, 2, 3, 4
	scheme, _, _ := strings.Cut(uri, ":")
	scheme += ":"
	templates, resources := v.offerings(ctx, protocol.Templates), v.offerings(ctx, protocol.Resources)
	var owners []string
	strongest := unlisted
	for i, o := range resources {
		hasScheme := func(entry *catalog.Entry) bool { return strings.HasPrefix(entry.Name, scheme) }
		var claim int
		switch patterns := templates[i].list; {
		case o.list.Find(uri) != nil || patterns.Find(uri) != nil:
			claim = listed
		case slices.ContainsFunc(patterns.Entries, func(entry *catalog.Entry) bool { return entry.Matches(uri) }):
			claim = templated
		case slices.ContainsFunc(patterns.Entries, hasScheme) || slices.ContainsFunc(o.list.Entries, hasScheme):
			claim = sameScheme
		case o.list.Frame != nil && !o.service.Manifest.Fleet: // A fleet's URIs all match its template.
			claim = unlisted
		}
		if claim < strongest || !v.permits(uriItem(o.service.Name, uri)) {
			continue
		}
		if claim > strongest {
			owners, strongest = nil, claim
		}
		owners = append(owners, o.service.Name)
	}
	if _, _, isAlias := protocol.SplitAlias(uri); strongest == unlisted && (len(owners) > 1 || isAlias) {
		return nil
	}
	return owners
}

// asClientNamed returns a result or params with its "uri" as the client knows it.
func asClientNamed(resource sessions.Subscription, object protocol.Object) protocol.Object {
	if uri := object.Text("uri"); resource.Aliased && uri != "" {
		return object.WithText("uri", protocol.AliasURI(resource.Service, uri))
	}
	return object
}
