package resolve

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/edge/route"
	"github.com/weft-mcp/weft/internal/edge/view"
	"github.com/weft-mcp/weft/protocol"
)

// Resolve is the interceptor that sets a call's Target and Route, and rewrites its request to the server's own names.
// It refuses what the caller's view does not show.
func (r *Resolver) Resolve(next call.Handler) call.Handler {
	return func(ctx context.Context, c *call.Call) (*protocol.Message, error) {
		switch err := r.resolve(ctx, c); {
		case errors.Is(err, errNoCompletions):
			return c.Reply(protocol.Object(`{"completion":{"values":[]}}`)), nil
		case err != nil:
			return nil, err
		}
		return next(ctx, c)
	}
}

func (r *Resolver) resolve(ctx context.Context, c *call.Call) error {
	v, err := r.Endpoint(ctx, c.Caller)
	if err != nil {
		return err
	}
	c.Route = call.Route{UsesState: true, Repeatable: true}
	switch c.Request.Method {
	case protocol.MethodCallTool:
		if v.Compression() != "" {
			err = r.resolveCompressed(ctx, c, v)
		} else {
			err = r.resolveNamed(ctx, c, v, protocol.Tools)
		}
		c.Route.Repeatable = c.Target.Entry != nil && c.Target.Entry.ReadOnly
		// Only a service's own endpoint has the tasks of revision 2025-11-25. By that revision, any other runs the call as a plain one.
		if c.Request.Get("task") != nil && (v.IsMerged() || c.Caller.Era() == protocol.Modern) {
			c.Request = c.Request.WithParams(c.Request.Params.Without("task"))
		}
	case protocol.MethodGetPrompt:
		err = r.resolveNamed(ctx, c, v, protocol.Prompts)
	case protocol.MethodReadResource, protocol.MethodSubscribe:
		err = r.resolveResource(ctx, c, v)
	case protocol.MethodComplete:
		err = r.resolveCompletion(ctx, c, v)
	default:
		c.Target, err = v.Method(c.Request.Method)
		c.Route.Repeatable = false
	}
	// A modern client's answer to a question goes to the instance that has parked the call.
	if c.Caller.Era() == protocol.Modern {
		if ref, ok := bus.ParseRef(c.Request.Text("requestState")); ok && ref.Service == c.Target.Service {
			c.Route.Instance, c.Route.Repeatable = ref.Instance, false
		}
	}
	return err
}

// resolveNamed is for tools/call and prompts/get.
func (r *Resolver) resolveNamed(ctx context.Context, c *call.Call, v view.View, kind protocol.Kind) error {
	name := c.Request.Text("name")
	entry, err := r.listedEntry(ctx, c.Caller, v, kind, name)
	isFromPage := entry == nil && err == nil
	if isFromPage {
		entry, err = r.unlistedEntry(ctx, c.Caller, kind, name)
	}
	if err != nil {
		return err
	}
	c.Target = call.EntryTarget(entry)
	if c.Caller.Header != nil && c.Caller.Era() == protocol.Modern {
		for _, param := range entry.Mirrored {
			values := c.Caller.Header[param.Header]
			if isFromPage && values == nil {
				continue // The client has no definition by that name, so it cannot know of the header.
			}
			if err := param.Check(values, c.Request.Object("arguments")); err != nil {
				return err
			}
		}
	}
	if name != entry.Name {
		c.Request = c.Request.WithParams(c.Request.Params.WithText("name", entry.Name))
	}
	return nil
}

// entry returns the tool or prompt that the caller's list has by that name.
func (r *Resolver) entry(ctx context.Context, caller *call.Caller, v view.View, kind protocol.Kind, name string) (*catalog.Entry, error) {
	entry, err := r.listedEntry(ctx, caller, v, kind, name)
	if entry != nil || err != nil {
		return entry, err
	}
	v, err = r.View(caller) // It may have waited for a service.
	if err != nil {
		return nil, err
	}
	return nil, r.withLists(ctx, caller, v, kind).UnknownName(kind, name)
}

// unlistedEntry is for a name that the caller's list lacks. It can only be a page's name for a tool of its own server.
func (r *Resolver) unlistedEntry(ctx context.Context, caller *call.Caller, kind protocol.Kind, name string) (*catalog.Entry, error) {
	v, err := r.View(caller) // It may have waited for a service.
	if err != nil {
		return nil, err
	}
	v = r.withLists(ctx, caller, v, kind)
	if kind == protocol.Tools && v.IsMerged() && !caller.IsInner() {
		if entry, err := v.PageTool(name); entry != nil || err != nil {
			return entry, err
		}
	}
	return nil, v.UnknownName(kind, name)
}

// listedEntry is entry, but returns nil for a name that is unknown.
func (r *Resolver) listedEntry(ctx context.Context, caller *call.Caller, v view.View, kind protocol.Kind, name string) (*catalog.Entry, error) {
	if name == "" {
		return nil, protocol.Errorf(protocol.CodeInvalidParams, `the params need the "name" of a %s, as a string`, protocol.Lists[kind].Noun)
	}
	owner := v.Owner(name)
	if service := v.Snapshot.Service(owner); service != nil && service.Manifest == nil && v.MayShow(name) {
		var err error
		v, err = r.awaitManifest(ctx, caller, v, owner)
		if err != nil {
			return nil, err
		}
	}
	if service := v.Service(owner); service != nil {
		entry := v.Find(service.Manifest, kind, name)
		var unlisted error
		if service.Manifest.PerCaller {
			var own *catalog.Manifest
			own, unlisted = r.manifests.get(ctx, caller, service, entry)
			entry = v.Find(own, kind, name)
		}
		if v.Shows(entry, name) {
			return entry, nil
		}
		if unlisted != nil {
			return nil, &call.Refusal{Service: owner, Err: unlisted}
		}
	}
	return nil, nil
}

// awaitManifest waits for a service between its first beat and its manifest, as a call waits for one that restarts.
// It returns the view that has the service's lists.
func (r *Resolver) awaitManifest(ctx context.Context, caller *call.Caller, v view.View, name string) (view.View, error) {
	for began := time.Now(); ; {
		service := v.Snapshot.Service(name)
		if service != nil && service.Manifest != nil {
			return v, nil
		}
		if !service.IsStarting() || !awaitChange(ctx, v.Snapshot, route.Deadline(service, began)) {
			if errors.Is(context.Cause(ctx), call.ErrCancelled) {
				return v, call.ErrCancelled
			}
			return v, &call.Refusal{Service: name, Err: route.NoInstance(name, service)}
		}
		var err error
		v, err = r.View(caller)
		if err != nil {
			return v, err
		}
	}
}

// resolveResource is for resources/read and resources/subscribe.
func (r *Resolver) resolveResource(ctx context.Context, c *call.Call, v view.View) (err error) {
	c.Target, v, err = r.awaitResource(ctx, c.Caller, v, c.Request.Text("uri"))
	if err != nil {
		return err
	}
	if c.Target.Aliased {
		c.Request = c.Request.WithParams(c.Request.Params.WithText("uri", c.Target.Name))
	}
	c.Target.Entry = v.Service(c.Target.Service).Manifest.Listings[c.Caller.Era()].Lists[protocol.Resources].Find(c.Target.Name)
	return nil
}

// Resource returns the resource or template that the caller knows by that URI. Its service is in the view.
func (r *Resolver) Resource(ctx context.Context, caller *call.Caller, v view.View, uri string) (call.Target, error) {
	if !v.NeedsLists(uri) {
		return v.Resource(uri)
	}
	if notesLinks(v) {
		var givers []string
		if _, isListed := v.Owners(uri); isListed {
			givers = r.links.cachedGivers(caller.Identity.User, uri)
		} else {
			givers = r.links.givers(ctx, caller.Identity.User, uri)
		}
		if givers != nil {
			return v.Link(givers, uri)
		}
	}
	kinds := []protocol.Kind{protocol.Resources, protocol.Templates}
	if protocol.IsPage(uri) {
		kinds = append(kinds, protocol.Tools)
	}
	return r.withLists(ctx, caller, v, kinds...).Resource(uri)
}

// awaitResource is Resource, but if nobody has the URI, it waits for the services that have only just started.
// It also returns the view that has the resource.
func (r *Resolver) awaitResource(ctx context.Context, caller *call.Caller, v view.View, uri string) (call.Target, view.View, error) {
	// A URI does not say whose it is, so a service that takes long to start must not delay every wrong one.
	const patience = 3 * time.Second
	for {
		resource, err := r.Resource(ctx, caller, v, uri)
		if err == nil || !v.IsMerged() || call.OutcomeOf(err) != call.Unknown {
			return resource, v, err
		}
		i := slices.IndexFunc(v.Snapshot.Services, func(service *catalog.Service) bool {
			return service.IsStarting() && time.Since(service.DownSince) < patience && v.PermitsService(service.Name)
		})
		if i < 0 || !awaitChange(ctx, v.Snapshot, v.Snapshot.Services[i].DownSince.Add(patience)) {
			return resource, v, err
		}
		v, err = r.View(caller)
		if err != nil {
			return resource, v, err
		}
	}
}

// errNoCompletions says that the edge must answer, since the merged endpoint declares completions for every service.
var errNoCompletions = errors.New("the service has no completions")

func (r *Resolver) resolveCompletion(ctx context.Context, c *call.Call, v view.View) error {
	if !v.IsMerged() && !v.IsRestricted() {
		c.Target = call.ServiceTarget(c.Caller.Endpoint.Service)
		return nil
	}
	ref := c.Request.Object("ref")
	switch ref.Text("type") {
	case "ref/prompt":
		entry, err := r.entry(ctx, c.Caller, v, protocol.Prompts, ref.Text("name"))
		if err != nil {
			return err
		}
		c.Target, ref = call.EntryTarget(entry), ref.WithText("name", entry.Name)
	case "ref/resource":
		resource, err := r.Resource(ctx, c.Caller, v, ref.Text("uri"))
		if err != nil {
			return err
		}
		c.Target, ref = resource, ref.WithText("uri", resource.Name)
	default:
		return protocol.Errorf(protocol.CodeInvalidParams, `the params need a "ref" of the type "ref/prompt" or "ref/resource"`)
	}
	// The service is missing from this view if it has only just listed the prompt.
	if service := v.Service(c.Target.Service); v.IsMerged() && (service == nil || r.Capabilities(ctx, c.Caller, service).Get("completions") == nil) {
		return errNoCompletions
	}
	c.Request = c.Request.WithParams(c.Request.Params.With("ref", ref))
	return nil
}
