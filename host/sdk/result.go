package sdk

import (
	"reflect"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/protocol"
)

var errNoResult = protocol.Errorf(protocol.CodeInternal, "the handler returned neither a result nor an error")

// encode returns a handler's result with what go-sdk's connection would have added to it.
func (s *session) encode(result mcp.Result, era protocol.Era) (protocol.Object, error) {
	if value := reflect.ValueOf(result); !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil() {
		return nil, errNoResult
	}
	data, err := json.Append(nil, plain(result), json.SortMapKeys)
	if err != nil {
		return nil, err
	}
	encoded := protocol.Object(data)
	if toolResult, ok := result.(*mcp.CallToolResult); ok && toolResult.IsError {
		encoded = ownResult(encoded)
	}
	if era == protocol.Modern && asksForInput(result) {
		// Before go-sdk 1.9 the result says this itself. The edge labels those that are complete.
		encoded = encoded.WithDefault("resultType", protocol.Quote(protocol.OutcomeInputRequired))
	}
	switch meta := result.GetMeta(); {
	case s.serverInfo == nil || meta[protocol.MetaServerInfo] != nil:
		return encoded, nil
	case len(meta) == 0:
		return encoded.Plus("_meta", protocol.Object(nil).With(protocol.MetaServerInfo, s.serverInfo)), nil
	default:
		return encoded.WithMeta(protocol.MetaServerInfo, s.serverInfo), nil
	}
}

// asksForInput is go-sdk's rule for a result that is not complete.
func asksForInput(result mcp.Result) bool {
	switch r := result.(type) {
	case *mcp.CallToolResult:
		return r.InputRequests != nil || r.RequestState != ""
	case *mcp.GetPromptResult:
		return r.InputRequests != nil || r.RequestState != ""
	case *mcp.ReadResourceResult:
		return r.InputRequests != nil || r.RequestState != ""
	}
	return false
}

// plain strips a result of its MarshalJSON, which has the standard library scan each nested value
// again. That is safe only where it holds no value of the handler's own types, and no resource:
// the faster encoder does not know omitzero.
func plain(result mcp.Result) any {
	type (
		tool   mcp.CallToolResult
		prompt mcp.GetPromptResult
	)
	if len(result.GetMeta()) > 0 || asksForInput(result) {
		return result
	}
	switch r := result.(type) {
	case *mcp.CallToolResult:
		if _, isEncoded := r.StructuredContent.(json.RawMessage); isEncoded || r.StructuredContent == nil {
			return (*tool)(r)
		}
	case *mcp.GetPromptResult:
		return (*prompt)(r)
	}
	return result
}
