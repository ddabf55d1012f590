package sdk

import (
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/protocol"
)

var errNoResult = protocol.Errorf(protocol.CodeInternal, "the handler returned neither a result nor an error")

// encode returns a handler's result with what go-sdk's connection would have added to it.
func (s *session) encode(result mcp.Result, era protocol.Era) (protocol.Object, error) {
	value, asks := plain(result)
	data, err := json.Append(nil, value, json.SortMapKeys)
	if err != nil {
		return nil, err
	}
	encoded := protocol.Object(data)
	if !protocol.IsObject(encoded) {
		return nil, errNoResult
	}
	if toolResult, ok := result.(*mcp.CallToolResult); ok && toolResult.IsError {
		encoded = ownResult(encoded)
	}
	if era == protocol.Modern && asks {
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

// plain strips a complete result of its MarshalJSON, which goes through the standard library
// and has each nested value scanned again. One that asks for input needs that method.
func plain(result mcp.Result) (value any, asks bool) {
	type (
		tool   mcp.CallToolResult
		prompt mcp.GetPromptResult
	)
	value = result
	switch r := result.(type) {
	case *mcp.CallToolResult:
		value, asks = (*tool)(r), r != nil && (r.InputRequests != nil || r.RequestState != "")
	case *mcp.GetPromptResult:
		value, asks = (*prompt)(r), r != nil && (r.InputRequests != nil || r.RequestState != "")
	case *mcp.ReadResourceResult:
		// It keeps its method: contents use omitzero, which only the standard library knows.
		asks = r != nil && (r.InputRequests != nil || r.RequestState != "")
	}
	if asks {
		return result, true
	}
	return value, false
}
