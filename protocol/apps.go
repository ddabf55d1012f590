package protocol

import (
	"bytes"
	"slices"
	"strings"
)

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

// pageKeys are the members of a _meta that name a page as "ui"."resourceUri" does: the extension's first spelling, and ChatGPT's.
var pageKeys = []string{"ui/resourceUri", "openai/outputTemplate"}

// EditPages returns a tool, or a tool's result, with what edit makes of each page that it names. For "" it names none.
func EditPages(object Object, edit func(uri string) string) Object {
	editMember := func(in Object, key string) Object {
		uri := in.Text(key)
		if !IsPage(uri) {
			return in
		}
		switch edited := edit(uri); edited {
		case uri:
			return in
		case "":
			return in.Without(key)
		default:
			return in.WithText(key, edited)
		}
	}
	own := object.Object("_meta")
	meta := own
	if ui := meta.Object("ui"); ui != nil {
		meta = meta.With("ui", editMember(ui, "resourceUri"))
	}
	for _, key := range pageKeys {
		meta = editMember(meta, key)
	}
	if bytes.Equal(meta, own) {
		return object
	}
	return object.With("_meta", meta)
}

// AppTool is what a tool says of its part in an app. The zero value is an ordinary tool.
type AppTool struct {
	// Pages show the tool's results. There is seldom more than one.
	Pages []string
	// HiddenFromModel says that only pages may call the tool, and HiddenFromPages that only the model may.
	HiddenFromModel, HiddenFromPages bool
	// IsDeclared says that the tool uses the extension in any way.
	IsDeclared bool
}

// ReadAppTool reads a tool's definition.
func ReadAppTool(tool Object) (app AppTool) {
	meta := tool.Object("_meta")
	if meta == nil {
		return app
	}
	EditPages(tool, func(uri string) string {
		if !slices.Contains(app.Pages, uri) {
			app.Pages = append(app.Pages, uri)
		}
		return uri
	})
	app.HiddenFromModel = meta.Text("openai/visibility") == "private"
	if visibility := meta.Object("ui").Get("visibility"); IsArray(visibility) {
		lacks := func(who string) bool {
			return !slices.ContainsFunc(slices.Collect(Elements(visibility)), func(element []byte) bool { return Text(element) == who })
		}
		app.HiddenFromModel, app.HiddenFromPages = app.HiddenFromModel || lacks("model"), lacks("app")
	}
	app.IsDeclared = app.Pages != nil || app.HiddenFromModel || meta.Object("ui") != nil
	return app
}
