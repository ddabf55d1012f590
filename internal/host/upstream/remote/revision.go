package remote

import (
	"slices"

	"github.com/weft-mcp/weft/protocol"
)

// isWorthRepeating reports whether a server has refused the revision of server/discover and yet lists it as one to try,
// as replicas may during an upgrade. The request is repeated once for each client.
func (r *postRequest) isWorthRepeating(answer *protocol.Message) bool {
	if r.request.Method != protocol.MethodDiscover || answer.ErrorCode() != protocol.CodeUnsupportedRevision {
		return false
	}
	supported := slices.Collect(protocol.Elements(answer.Error.Object("data").Get("supported")))
	isAsked := func(revision []byte) bool {
		return protocol.Text(revision) == r.request.Meta().Text(protocol.MetaRevision)
	}
	return slices.ContainsFunc(supported, isAsked) && !r.hasRepeated.Swap(true)
}
