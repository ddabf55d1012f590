package tasking

import (
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/protocol"
)

// Describe implements host.Backend.
func (b *Backend) Describe(ctx context.Context, caller *bus.Caller) (*bus.Manifest, error) {
	own, err := b.Backend.Describe(ctx, caller)
	if err != nil {
		return nil, err
	}
	b.noteLegacyTasks(own.Legacy)
	if caller != nil {
		return own, nil
	}
	b.warnOfUnknownTools(own)
	manifest := *own
	manifest.Tasks = b.modes
	return &manifest, nil
}

// warnOfUnknownTools logs the modes that name no tool. They are no error, since a server's list can change, or differ between callers.
func (b *Backend) warnOfUnknownTools(own *bus.Manifest) {
	unknown, listsTools := maps.Clone(b.modes), false
	for _, offer := range []bus.Offer{own.Legacy, own.Modern} {
		for name := range tools(offer) {
			delete(unknown, name)
			listsTools = true
		}
	}
	if !listsTools { // It shows its tools only to its callers.
		return
	}
	hadWarned := b.hasWarned.Swap(len(unknown) > 0)
	if len(unknown) > 0 && !hadWarned {
		b.log.Warn("task modes are set for tools that the server does not list; use its own names", "tools", slices.Sorted(maps.Keys(unknown)))
	}
}

// tools yields the name and the definition of each tool.
func tools(offer bus.Offer) iter.Seq2[string, protocol.Object] {
	return func(yield func(string, protocol.Object) bool) {
		list := protocol.Lists[protocol.Tools]
		for tool := range protocol.Elements(offer[list.Method].Get(list.Field)) {
			if !yield(protocol.Object(tool).Text(list.Key), tool) {
				return
			}
		}
	}
}
