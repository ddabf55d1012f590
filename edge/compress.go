package edge

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/internal/search"
	"github.com/weft-mcp/weft/policy"
	"github.com/weft-mcp/weft/protocol"
)

// The tools that stand for all others at a compressed endpoint.
const (
	toolSchema     = "get_tool_schema"
	toolInvokeRead = "invoke_read_tool"
	toolInvoke     = "invoke_tool"
	toolList       = "list_tools"
	toolSearch     = "search_tools"
)

const (
	defaultResults, maxResults = 10, 50
	toolsPerPage               = 200

	toolArgument   = `"tool":{"type":"string","description":"The tool's exact name."}`
	invokeSchema   = `{"type":"object","properties":{` + toolArgument + `,"arguments":{"type":"object","description":"As its schema says.","additionalProperties":true}},"required":["tool"]}`
	readsOnlyHere  = `{"readOnlyHint":true,"openWorldHint":false}`
	howToReadIndex = `Each line is name(arguments): purpose. "?" marks an optional argument, and "*" a read-only tool.`
)

// compression returns the level in force, or "" for none.
func (v view) compression() policy.Compression {
	level := v.caller.Endpoint.Compress
	if v.selection != nil {
		level = cmp.Or(level, v.selection.Compress)
	}
	if level == policy.CompressOff {
		return ""
	}
	return level
}

// compressed returns the definitions that replace a list of tools.
func (v view) compressed(tools []shown) [][]byte {
	define := func(name, description, schema, annotations string) []byte {
		return protocol.Object(nil).WithText("name", name).WithText("description", description).
			With("inputSchema", []byte(schema)).With("annotations", []byte(annotations))
	}
	describeSchema := "Returns a tool's full description and input schema. Read it before you first invoke the tool."
	if level := v.compression(); level != policy.CompressSearch {
		describeSchema += "\n\nThese are the tools. " + howToReadIndex + "\n" + index(tools, level)
	}
	return [][]byte{
		define(toolSchema, describeSchema, `{"type":"object","properties":{`+toolArgument+`},"required":["tool"]}`, readsOnlyHere),
		define(toolInvokeRead, `Runs a read-only tool, which lists mark with "*". It refuses any other.`, invokeSchema, `{"readOnlyHint":true}`),
		define(toolInvoke, "Runs any tool. Find it with "+toolSearch+", and its arguments with "+toolSchema+". For a read-only tool, prefer "+toolInvokeRead+".",
			invokeSchema, `{"readOnlyHint":false,"destructiveHint":true}`),
		define(toolList, "Lists the tools, of all services or of one, a page at a time.",
			`{"type":"object","properties":{"service":{"type":"string"},"page":{"type":"integer","minimum":1}}}`, readsOnlyHere),
		define(toolSearch, "Finds the tools for a task, best first. "+overview(tools),
			`{"type":"object","properties":{"query":{"type":"string","description":"A few keywords, such as \"create invoice\"."},`+
				`"limit":{"type":"integer","minimum":1,"maximum":`+strconv.Itoa(maxResults)+`}},"required":["query"]}`, readsOnlyHere),
	}
}

// callCompressed serves tools/call at a compressed endpoint.
func (v view) callCompressed(ctx context.Context, request *protocol.Message, sink Sink) (*protocol.Message, error) {
	name, arguments := request.Params.Text("name"), request.Params.Object("arguments")
	var answer func(context.Context, protocol.Object) (string, error)
	switch name {
	case toolInvoke, toolInvokeRead:
		entry, params, err := v.unwrap(ctx, request.Params)
		if err != nil {
			return forModel(request, err)
		}
		return v.callEntry(ctx, entry, request.WithParams(params), sink)
	case toolSearch:
		answer = v.searchTools
	case toolList:
		answer = v.listTools
	case toolSchema:
		answer = v.toolSchema
	default:
		v.caller.subject.refusal = Unknown
		return nil, protocol.Errorf(protocol.CodeInvalidParams, "unknown tool %.200q; this endpoint is compressed, so use %s and %s", name, toolSearch, toolInvoke)
	}
	if err := v.admit(request); err != nil {
		return nil, err
	}
	text, err := answer(ctx, arguments)
	if err != nil {
		return forModel(request, err)
	}
	return request.Reply(protocol.ToolText(text)), nil
}

// forModel makes a mistake in the arguments a tool's result, which the model gets to see and can mend.
func forModel(request *protocol.Message, err error) (*protocol.Message, error) {
	if failure := protocol.AsError(err); failure.Code == protocol.CodeInvalidParams {
		return request.Reply(protocol.ToolError(failure.Message)), nil
	}
	return nil, err
}

func badArguments(format string, args ...any) error {
	return protocol.Errorf(protocol.CodeInvalidParams, format, args...)
}

func (v view) namedTool(ctx context.Context, arguments protocol.Object) (*catalog.Entry, error) {
	if err := arguments.Unambiguous("tool", "arguments"); err != nil {
		return nil, badArguments("%v", err)
	}
	// A model may copy the mark of a read-only tool along with the name.
	name := strings.Trim(arguments.Text("tool"), "* ")
	if name == "" {
		return nil, badArguments(`the argument "tool" must name a tool; find one with %s`, toolSearch)
	}
	v.caller.subject.name = name
	return v.resolveName(ctx, protocol.Tools, name)
}

// unwrap returns the params of the call that an invocation stands for. All else in
// them stays, so progress, questions and their answers work as in a direct call.
func (v view) unwrap(ctx context.Context, params protocol.Object) (*catalog.Entry, protocol.Object, error) {
	outer := params.Object("arguments")
	entry, err := v.namedTool(ctx, outer)
	if err != nil {
		return nil, nil, err
	}
	if params.Text("name") == toolInvokeRead && !entry.ReadOnly {
		v.caller.subject.refusal = Denied
		return nil, nil, badArguments("the tool %q is not read-only, and did not run; use %s", outer.Text("tool"), toolInvoke)
	}
	for key := range outer.All() {
		if key != "tool" && key != "arguments" {
			return nil, nil, badArguments(`the tool did not run; put its argument %.80q inside "arguments"`, key)
		}
	}
	inner := outer.Get("arguments")
	if protocol.IsString(inner) {
		// Models often write an object as a string where the schema does not spell it out.
		if inner, err = protocol.Validate([]byte(cmp.Or(protocol.Text(inner), "{}"))); err != nil {
			inner = outer.Get("arguments")
		}
	}
	if inner == nil || string(inner) == "null" {
		inner = []byte("{}")
	}
	if !protocol.IsObject(inner) {
		return nil, nil, badArguments(`"arguments" must be an object; %s shows its schema`, toolSchema)
	}
	v.caller.subject.arguments = inner
	return entry, params.With("arguments", inner), nil
}

func (v view) toolSchema(ctx context.Context, arguments protocol.Object) (string, error) {
	entry, err := v.namedTool(ctx, arguments)
	// The record must not read as if the tool had been called.
	v.caller.subject.service, v.caller.subject.name = "", toolSchema
	if err != nil {
		return "", err
	}
	return string(v.show(entry).definition(v.caller.era()).Without("icons", "_meta")), nil
}

func (v view) searchTools(ctx context.Context, arguments protocol.Object) (string, error) {
	query := arguments.Text("query")
	if strings.TrimSpace(query) == "" {
		return "", badArguments(`the argument "query" needs a few keywords; %s shows everything`, toolList)
	}
	offerings := v.offerings(ctx, protocol.Tools)
	tools := v.shownTools(offerings)
	ranking := shelved(v, shelfName("search", offerings), func() *search.Index { return search.New(documents(tools)) })
	var found []shown
	for _, place := range ranking.Find(query, min(number(arguments, "limit", defaultResults), maxResults)) {
		found = append(found, tools[place])
	}
	if found == nil {
		return fmt.Sprintf("No tool matches. Try other words, or %s. %s", toolList, overview(tools)), nil
	}
	return howToReadIndex + "\n" + index(found, policy.CompressMedium), nil
}

func (v view) listTools(ctx context.Context, arguments protocol.Object) (string, error) {
	all := v.shownTools(v.offerings(ctx, protocol.Tools))
	tools := all
	if service := arguments.Text("service"); service != "" {
		if tools = slices.DeleteFunc(slices.Clone(all), func(tool shown) bool { return tool.Service != service }); len(tools) == 0 {
			return "", badArguments("there is no service %.80q with tools. %s", service, overview(all))
		}
	}
	page, pages := number(arguments, "page", 1), max(1, (len(tools)+toolsPerPage-1)/toolsPerPage)
	if page > pages {
		return "", badArguments("the last page is %d", pages)
	}
	tools = tools[(page-1)*toolsPerPage : min(len(tools), page*toolsPerPage)]
	return fmt.Sprintf("Page %d of %d. %s\n%s", page, pages, howToReadIndex, index(tools, policy.CompressMedium)), nil
}

func (v view) shownTools(offerings []offering) []shown {
	return shelved(v, shelfName("tools", offerings), func() []shown { return v.shown(offerings) })
}

// number returns an argument that is a positive number, also in quotes, or else the default.
func number(arguments protocol.Object, name string, byDefault int) int {
	if n, err := strconv.Atoi(strings.Trim(string(arguments.Get(name)), `"`)); err == nil && n > 0 {
		return n
	}
	return byDefault
}
