package peer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/host"
	"github.com/weft-mcp/weft/protocol"
)

const (
	maxPages = 10_000
	// otherListsWait is how long a server whose tools are known may take for each of its other lists.
	otherListsWait = 20 * time.Second
)

var errListSilent = errors.New("it is not answered in time")

// Open shakes hands with the server, for call if that is not nil. A server that
// does not speak the connection's era fails it with a *protocol.Error.
func (p *Peer) Open(ctx context.Context, call *host.Call) error {
	hello, err := p.handshake(ctx, call, p.options.Client)
	p.hello = hello
	if err != nil || p.era() == protocol.Modern {
		return err
	}
	if revision := p.hello.Text("protocolVersion"); protocol.EraOf(revision) != protocol.Legacy {
		return protocol.Errorf(protocol.CodeUnsupportedRevision, "the server answered initialize with the revision %.40q", revision)
	}
	return p.sender.Send(ctx, protocol.NewRequest(nil, protocol.NotifyInitialized, protocol.Object("{}")), call)
}

// OpenAs is Open as another client, and may follow another. If it fails, the peer stays as it was.
func (p *Peer) OpenAs(ctx context.Context, client protocol.Client) error {
	before, hello := p.options.Client, p.hello
	p.options.Client = client
	err := p.Open(ctx, nil)
	if err != nil {
		p.options.Client, p.hello = before, hello
	}
	return err
}

// IsModernOnly reports whether a result of server/discover names no legacy revision.
// Nothing else tells, since go-sdk answers initialize even then.
func IsModernOnly(discovered protocol.Object) bool {
	for revision := range protocol.Elements(discovered.Get("supportedVersions")) {
		if protocol.EraOf(protocol.Text(revision)) == protocol.Legacy {
			return false
		}
	}
	return discovered != nil
}

// Client returns how the peer has introduced itself.
func (p *Peer) Client() protocol.Client { return p.options.Client }

// Hello returns the server's result of the handshake.
func (p *Peer) Hello() protocol.Object { return p.hello }

func (p *Peer) handshake(ctx context.Context, call *host.Call, client protocol.Client) (protocol.Object, error) {
	if p.era() == protocol.Legacy {
		return p.initialize(ctx, call, client)
	}
	hello, err := p.request(ctx, call, protocol.MethodDiscover, client.Introduce(nil))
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

// initialize offers an older revision to a server that refuses the client's. MCP has a server answer with one of its own.
func (p *Peer) initialize(ctx context.Context, call *host.Call, client protocol.Client) (protocol.Object, error) {
	for revision := client.Revision; ; {
		hello, err := p.Request(ctx, call, protocol.MethodInitialize, protocol.Marshal(map[string]any{
			"protocolVersion": revision, "capabilities": client.Capabilities, "clientInfo": client.Info,
		}))
		revision = olderRevisionIn(err, revision)
		if revision == "" {
			return hello, err
		}
	}
}

// olderRevisionIn returns the newest revision before the refused one that an error names, or "".
// Servers put their list into the message, or under any key of the data.
func olderRevisionIn(err error, refused string) string {
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok {
		return ""
	}
	for _, revision := range protocol.Revisions {
		if revision < refused && strings.Contains(refusal.Message+string(refusal.Data), revision) {
			return revision
		}
	}
	return ""
}

// Describe returns the handshake and every list that it declares, asked for call if that is not nil.
func (p *Peer) Describe(ctx context.Context, call *host.Call) (bus.Offer, error) {
	offer, _, err := p.describe(ctx, call, p.options.Client)
	return offer, err
}

// DescribeFor is Describe for a client with other capabilities, which only a modern server can be told of.
// A list after the first that fails is empty in the offer, and missing says why.
func (p *Peer) DescribeFor(ctx context.Context, capabilities protocol.Object) (offer bus.Offer, missing, err error) {
	client := p.options.Client
	client.Capabilities = capabilities
	return p.describe(ctx, nil, client)
}

// List reads one list of the offer of DescribeFor.
func (p *Peer) List(ctx context.Context, list protocol.List, capabilities protocol.Object) (protocol.Object, error) {
	client := p.options.Client
	client.Capabilities = capabilities
	return p.listAll(ctx, nil, list, client.Introduce(protocol.Object("{}")))
}

func (p *Peer) describe(ctx context.Context, call *host.Call, client protocol.Client) (offer bus.Offer, missing, err error) {
	hello := p.hello
	if p.era() == protocol.Modern {
		// Capabilities can change, and a modern server may be asked again.
		hello, err = p.handshake(ctx, call, client)
		if err != nil {
			return nil, nil, err
		}
	}
	offer = bus.Offer{p.era().Hello(): hello}
	for _, list := range protocol.Lists {
		if hello.Object("capabilities").Get(list.Capability) == nil {
			continue
		}
		isOptional := len(offer) > 1 // A server whose later lists fail still has tools, or prompts, that work.
		result, err := p.listWithin(ctx, isOptional, call, list, client.Introduce(protocol.Object("{}")))
		switch {
		case err == nil:
			offer[list.Method] = result
		case protocol.AsError(err).Code == protocol.CodeMethodNotFound:
		case isOptional && ctx.Err() == nil && p.Err() == nil && !errors.Is(err, host.ErrNotStarted):
			offer[list.Method] = protocol.Object(nil).With(list.Field, []byte("[]"))
			missing = cmp.Or(missing, fmt.Errorf("%s fails: %w", list.Method, err))
		default:
			return nil, nil, fmt.Errorf("%s: %w", list.Method, err)
		}
	}
	if len(offer) == 1 && p.era() == protocol.Legacy {
		p.addUndeclaredTools(ctx, call, offer)
	}
	return offer, missing, nil
}

// addUndeclaredTools is for a server that declares no list. It may have tools all the same, which the official clients then show.
func (p *Peer) addUndeclaredTools(ctx context.Context, call *host.Call, offer bus.Offer) {
	tools := protocol.Lists[protocol.Tools]
	result, err := p.listWithin(ctx, true, call, tools, protocol.Object("{}"))
	if err != nil || string(result.Get(tools.Field)) == "[]" {
		return
	}
	offer[tools.Method] = result
	offer[protocol.MethodInitialize] = p.hello.With("capabilities", p.hello.Object("capabilities").With(tools.Capability, []byte("{}")))
}

// listWithin is listAll, which for an optional list ends after otherListsWait, and soon enough for the rest to be of use.
func (p *Peer) listWithin(ctx context.Context, isOptional bool, call *host.Call, list protocol.List, params protocol.Object) (protocol.Object, error) {
	if isOptional {
		wait := otherListsWait
		if deadline, ok := ctx.Deadline(); ok {
			wait = min(wait, time.Until(deadline)/2)
		}
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, wait, errListSilent)
		defer cancel()
	}
	return p.listAll(ctx, call, list, params)
}

// listAll returns the first page's result with the entries of all pages.
func (p *Peer) listAll(ctx context.Context, call *host.Call, list protocol.List, params protocol.Object) (protocol.Object, error) {
	var first protocol.Object
	var entries [][]byte
	size := 0
	for range maxPages {
		page, err := p.request(ctx, call, list.Method, params)
		if err != nil {
			return nil, err
		}
		size += len(page)
		if size > protocol.MaxMessageSize {
			return nil, protocol.ErrTooLarge
		}
		// Some servers end with an empty cursor, which leads back to the first page.
		isRepeat := first != nil && bytes.Equal(page.Get(list.Field), first.Get(list.Field)) && params.Text("cursor") == ""
		if first == nil {
			first = page
		}
		if !isRepeat {
			entries = slices.AppendSeq(entries, protocol.Elements(page.Get(list.Field)))
		}
		cursor := page.Get("nextCursor")
		// Only the modern era says that an empty cursor is one.
		hasMore := protocol.IsString(cursor) && (protocol.Text(cursor) != "" || p.era() == protocol.Modern)
		if isRepeat || !hasMore || bytes.Equal(cursor, params.Get("cursor")) {
			return first.Without("nextCursor").With(list.Field, protocol.Array(entries)), nil
		}
		params = params.With("cursor", cursor)
	}
	return nil, fmt.Errorf("the list has more than %d pages", maxPages)
}
