package servers

import (
	"context"
	"strings"
	"sync"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/protocol"
)

// namesChecked warns of a name in the entry's lists that none of the server's tools has. A slip in
// "disabledTools" leaves the tool on offer. It is no error, since a server may add the tool later.
type namesChecked struct {
	host.Backend
	server *server
	once   sync.Once
}

func (n *namesChecked) Describe(ctx context.Context, caller *bus.Caller) (*bus.Manifest, error) {
	manifest, err := n.Backend.Describe(ctx, caller)
	if err != nil {
		return nil, err
	}
	list := protocol.Lists[protocol.Tools]
	if manifest.Legacy[list.Method] == nil && manifest.Modern[list.Method] == nil {
		return manifest, nil
	}
	n.once.Do(func() {
		var tools []string
		for era := range protocol.EraCount {
			for tool := range protocol.Elements((*manifest.Offer(era))[list.Method].Get(list.Field)) {
				tools = append(tools, protocol.Object(tool).Text(list.Key))
			}
		}
		if names := n.server.Entry.UnmatchedNames(tools); names != nil {
			n.server.Log.Warn("the entry names tools that the server does not list; check their spelling", "names", strings.Join(names, ", "))
		}
	})
	return manifest, nil
}
