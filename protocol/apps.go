package protocol

import "strings"

// MCP Apps is the extension by which a tool names a page that the client shows with its result.
const (
	ExtensionApps = "io.modelcontextprotocol/ui"
	pageScheme    = "ui://"
)

// WithApps returns a client's capabilities that declare the extension, with the one type of page that it defines.
func WithApps(capabilities Object) Object {
	const settings = `{"mimeTypes":["text/html;profile=mcp-app"]}`
	return capabilities.With("extensions", capabilities.Object("extensions").WithDefault(ExtensionApps, []byte(settings)))
}

// IsPage reports whether a URI has the scheme that clients demand of a page.
func IsPage(uri string) bool { return strings.HasPrefix(uri, pageScheme) }
