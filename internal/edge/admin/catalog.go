package admin

import (
	"cmp"
	"slices"
	"sync"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/edge/admin/api"
	"github.com/weft-mcp/weft/internal/edge/call"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/internal/redact"
	"github.com/weft-mcp/weft/protocol"
)

// finders keeps the finder of the newest catalog that was searched.
type finders struct {
	mu      sync.Mutex
	version uint64
	finder  *api.Finder
}

func (f *finders) of(snapshot *catalog.Snapshot) *api.Finder {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finder == nil || f.version != snapshot.Version {
		f.version, f.finder = snapshot.Version, api.NewFinder(itemsOf(snapshot))
	}
	return f.finder
}

func itemsOf(snapshot *catalog.Snapshot) (items []api.Item) {
	for kind := range protocol.KindCount {
		first, claims := len(items), map[string]int{}
		for _, service := range snapshot.Services {
			if service.Manifest == nil {
				continue
			}
			for _, entry := range service.Manifest.Listings[protocol.Modern].Lists[kind].Entries {
				items = append(items, api.Item{
					Kind: protocol.Lists[kind].Noun, Service: service.Name, Name: cmp.Or(entry.MergedName, entry.Name), Definition: entry.Definition,
				})
				if entry.MergedName == "" {
					claims[entry.Name]++
				}
			}
		}
		for i := first; i < len(items); i++ {
			if claims[items[i].Name] > 1 || protocol.IsPage(items[i].Name) {
				items[i].Name = protocol.AliasURI(items[i].Service, items[i].Name)
			}
		}
	}
	return items
}

var catalogParameters = parameters{
	"q": anyText, "service": anyText, "name": anyText, "kind": oneOf(itemKinds()...), "offset": wholeNumber, "limit": wholeNumber,
}

func itemKinds() (nouns []string) {
	for _, list := range protocol.Lists {
		nouns = append(nouns, list.Noun)
	}
	return nouns
}

func (a *Admin) serveCatalog(r *request) (any, error) {
	q := r.query
	service, kind, name := q.Get("service"), q.Get("kind"), q.Get("name")
	found := slices.DeleteFunc(slices.Clone(a.finders.of(a.edge.Catalog().Snapshot()).Find(redact.Cut(q.Get("q"), maxName))), func(item api.Item) bool {
		return service != "" && item.Service != service || kind != "" && item.Kind != kind || name != "" && item.Name != name
	})
	page := found[min(q.number("offset", 0), len(found)):]
	return api.Items{Total: len(found), Items: append([]api.Item{}, page[:min(q.pageSize(), len(page))]...)}, nil
}

func (a *Admin) views() []api.View {
	views := []api.View{}
	for _, view := range a.edge.Policy().Views() {
		views = append(views, api.View{
			Name: view.Name, Path: "/views/" + view.Name + "/mcp", Services: view.Services,
			Compress: string(view.Compress), Tools: toolsIn(a.edge.Catalog().Snapshot(), view),
		})
	}
	return views
}

// toolsIn counts the tools that a view selects, before any role narrows it.
func toolsIn(snapshot *catalog.Snapshot, view *policy.View) (n int) {
	for _, service := range snapshot.Services {
		if service.Manifest == nil {
			continue
		}
		for _, entry := range service.Manifest.Listings[protocol.Modern].Lists[protocol.Tools].Entries {
			if view.Selects(call.EntryTarget(entry).Item) {
				n++
			}
		}
	}
	return n
}
