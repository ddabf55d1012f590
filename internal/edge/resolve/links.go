package resolve

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/view"
	"github.com/weft-mcp/weft/protocol"
)

const typeLink = "resource_link"

// KeepLinks is the interceptor that makes each link and page in a result lead back to the service that gave it.
//
// Where services are merged, a URI does not say whose it is. A link stays as it is if the lists lead to its
// giver, or if the store can note the giver for this user. Otherwise it becomes weft://<service>/<uri>.
func (r *Resolver) KeepLinks(next call.Handler) call.Handler {
	return func(ctx context.Context, c *call.Call) (*protocol.Message, error) {
		response, err := next(ctx, c)
		if err != nil || c.Caller.Endpoint.Service != "" {
			return response, err
		}
		if bytes.Contains(response.Result, []byte(typeLink)) {
			response = response.WithResult(r.keepLinks(ctx, c, response.Result))
		}
		if bytes.Contains(response.Get("_meta"), []byte(`"ui:`)) {
			response = response.WithResult(r.keepPages(c, response.Result))
		}
		return response, nil
	}
}

// keepPages is for a result that names its page, as a tool's definition does.
func (r *Resolver) keepPages(c *call.Call, result protocol.Object) protocol.Object {
	v, err := r.View(c.Caller)
	return protocol.EditPages(result, func(uri string) string {
		if err != nil || !v.NeedsLists(uri) {
			return uri // It comes from an inner call, and names its service already.
		}
		return v.PageAddress(c.Target.Service, uri)
	})
}

func (r *Resolver) keepLinks(ctx context.Context, c *call.Call, result protocol.Object) protocol.Object {
	v, err := r.View(c.Caller)
	if err != nil || v.Service(c.Target.Service) == nil {
		return result // This caller can read nothing of the service any more.
	}
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	keep := func(content protocol.Object) protocol.Object {
		uri := content.Text("uri")
		if content.Text("type") != typeLink || !r.needsAlias(ctx, c, v, uri) {
			return content
		}
		return content.WithText("uri", protocol.AliasURI(c.Target.Service, uri))
	}
	result = editEach(result, "content", keep)
	return editEach(result, "messages", func(message protocol.Object) protocol.Object { // of a prompt
		if content := message.Object("content"); content != nil {
			return message.With("content", keep(content))
		}
		return message
	})
}

// editEach replaces the elements of an object's array. If none changes, the object keeps its bytes.
func editEach(object protocol.Object, key string, edit func(protocol.Object) protocol.Object) protocol.Object {
	var elements [][]byte
	isChanged := false
	for element := range protocol.Elements(object.Get(key)) {
		edited := edit(element)
		elements, isChanged = append(elements, edited), isChanged || !bytes.Equal(edited, element)
	}
	if !isChanged {
		return object
	}
	return object.With(key, protocol.Array(elements))
}

// notesLinks is false for a fabric with one service, where no URI can be another's.
func notesLinks(v view.View) bool { return len(v.Snapshot.Services) > 1 }

// needsAlias reports whether a read of the bare URI could miss the service that gives it, after it has tried to note that service.
func (r *Resolver) needsAlias(ctx context.Context, c *call.Call, v view.View, uri string) bool {
	giver, user := c.Target.Service, c.Caller.Identity.User
	// A URI may name its service already, as when a tool passes on the link of an inner call.
	// And a service with no resources can only mean another's.
	if !v.NeedsLists(uri) || !notesLinks(v) || !v.HasResources(v.Service(giver)) {
		return false
	}
	owners, isListed := v.Owners(uri)
	isOther := func(service string) bool { return service != giver }
	if isListed && !slices.ContainsFunc(slices.Concat(owners, r.links.cachedGivers(user, uri)), isOther) {
		return false
	}
	// A client may fetch a web address by itself, so that stays. If others claim it too, a read names them all.
	if scheme, _, _ := strings.Cut(strings.ToLower(uri), ":"); scheme == "https" || scheme == "http" {
		r.links.note(ctx, user, uri, giver, true)
		return false
	}
	return isListed || !r.links.note(ctx, user, uri, giver, false)
}
