package view

import (
	"fmt"
	"strings"

	"github.com/weft-mcp/weft/internal/version"
	"github.com/weft-mcp/weft/protocol"
)

// mergedCapabilities has everything, because services come and go during a session.
const mergedCapabilities = `{"tools":{"listChanged":true},"prompts":{"listChanged":true},` +
	`"resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}}`

// maxInstructions bounds what a merged endpoint puts into a model's context.
const maxInstructions = 32 << 10

// Hello returns the result of the caller's handshake, less a legacy one's revision.
// At a service's own endpoint, that service must be in view.
func (v View) Hello() protocol.Object {
	var hello protocol.Object
	isPrivate := true
	if v.IsMerged() {
		hello = cached(v, "hello", View.mergedHello)
	} else {
		service := v.Service(v.endpoint.Service)
		hello, isPrivate = v.listing(service).Hello, v.isPrivate(service)
	}
	if v.era == protocol.Legacy {
		return hello
	}
	return v.withCacheHints(hello.With("supportedVersions", protocol.Marshal(protocol.Revisions)), isPrivate)
}

func (v View) mergedHello() protocol.Object {
	capabilities := protocol.Object(mergedCapabilities)
	var instructions strings.Builder
	for _, service := range v.services() {
		listing := service.Manifest.Listings[v.era]
		if listing.Capabilities().Object("extensions").Object(protocol.ExtensionApps) != nil {
			capabilities = capabilities.With("extensions", protocol.Object(nil).With(protocol.ExtensionApps, []byte("{}")))
		}
		text := listing.Hello.Text("instructions")
		if text != "" && instructions.Len()+len(text) <= maxInstructions {
			fmt.Fprintf(&instructions, "# %s (its tools and prompts start with %s)\n\n%s\n\n", service.Name, protocol.FullName(service.Name, ""), text)
		}
	}
	hello := protocol.Object(nil).With("capabilities", capabilities)
	if instructions.Len() > 0 {
		hello = hello.WithText("instructions", strings.TrimSpace(instructions.String()))
	}
	if v.era == protocol.Legacy {
		return hello.With("serverInfo", version.Implementation)
	}
	return hello.WithMeta(protocol.MetaServerInfo, version.Implementation)
}
