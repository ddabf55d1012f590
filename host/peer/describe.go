package peer

import (
	"context"
	"fmt"
	"slices"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/host"
	"github.com/weft-mcp/weft/protocol"
)

const maxPages = 10_000

// Open shakes hands with the server, for call if that is not nil. A server that
// does not speak the connection's era fails it with a *protocol.Error.
func (p *Peer) Open(ctx context.Context, call *host.Call) error {
	var err error
	if p.hello, err = p.greet(ctx, call); err != nil || p.era() == protocol.Modern {
		return err
	}
	return p.link.Send(ctx, protocol.NewRequest(nil, protocol.NotifyInitialized, protocol.Object("{}")), call)
}

// Hello returns the server's result of the handshake.
func (p *Peer) Hello() protocol.Object { return p.hello }

func (p *Peer) greet(ctx context.Context, call *host.Call) (protocol.Object, error) {
	client := p.options.Client
	if p.era() == protocol.Legacy {
		return p.Request(ctx, call, protocol.MethodInitialize, protocol.Marshal(map[string]any{
			"protocolVersion": client.Revision, "capabilities": client.Capabilities, "clientInfo": client.Info,
		}))
	}
	hello, err := p.Request(ctx, call, protocol.MethodDiscover, nil)
	if err != nil {
		return nil, err
	}
	for revision := range protocol.Elements(hello.Get("supportedVersions")) {
		if protocol.Text(revision) == client.Revision {
			return hello, nil
		}
	}
	return nil, protocol.Errorf(protocol.CodeUnsupportedRevision, "the server does not speak revision %s", client.Revision)
}

// Describe returns the handshake and every list that it declares, asked for call if that is not nil.
func (p *Peer) Describe(ctx context.Context, call *host.Call) (bus.Offer, error) {
	hello := p.hello
	if p.era() == protocol.Modern {
		// Capabilities can change, and a modern server may be asked again.
		var err error
		if hello, err = p.greet(ctx, call); err != nil {
			return nil, err
		}
	}
	offer := bus.Offer{p.era().Hello(): hello}
	for _, list := range protocol.Lists {
		if hello.Object("capabilities").Get(list.Capability) == nil {
			continue
		}
		result, err := p.listAll(ctx, call, list)
		if err == nil {
			offer[list.Method] = result
		} else if protocol.AsError(err).Code != protocol.CodeMethodNotFound {
			return nil, fmt.Errorf("%s: %w", list.Method, err)
		}
	}
	return offer, nil
}

// listAll returns the first page's result with the entries of all pages.
func (p *Peer) listAll(ctx context.Context, call *host.Call, list protocol.List) (protocol.Object, error) {
	var first protocol.Object
	var entries [][]byte
	params, size := protocol.Object("{}"), 0
	for range maxPages {
		page, err := p.Request(ctx, call, list.Method, params)
		if err != nil {
			return nil, err
		}
		if size += len(page); size > protocol.MaxMessageSize {
			return nil, protocol.ErrTooLarge
		}
		if first == nil {
			first = page
		}
		entries = slices.AppendSeq(entries, protocol.Elements(page.Get(list.Field)))
		cursor := page.Text("nextCursor")
		if cursor == "" || cursor == params.Text("cursor") {
			return first.Without("nextCursor").With(list.Field, protocol.Array(entries)), nil
		}
		params = params.WithText("cursor", cursor)
	}
	return nil, fmt.Errorf("the list has more than %d pages", maxPages)
}
