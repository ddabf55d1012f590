package peer

import (
	"bytes"
	"regexp"

	"github.com/weft-mcp/weft/protocol"
)

// A response may be no valid JSON, as with a bare NaN, or nest too deeply. Its call then fails at once, and not at its timeout.

// Unreadable is the error of a request whose response has that flaw.
func Unreadable(flaw error) error {
	return protocol.Failuref(protocol.OutcomeUnknown,
		"the server has answered, but its answer cannot be read (%v); the call may have taken effect, so check before you repeat it", flaw)
}

// Every id that a peer sends is a number, which some servers turn into a string.
var idValue = regexp.MustCompile(`^\s*:\s*"?(\d+)"?\s*[,}]`)

// ResponseID returns the id of what begins as a JSON-RPC response, or nil. It needs only strings and brackets to be right.
func ResponseID(data []byte) (id []byte) {
	data = bytes.TrimSpace(data)
	if !bytes.HasPrefix(data, []byte("{")) {
		return nil
	}
	var hasVersion, hasOutcome bool
	for at, depth := 1, 1; at < len(data) && depth > 0; at++ {
		switch data[at] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			start := at + 1
			at = endOfString(data, start)
			rest := data[min(at+1, len(data)):]
			if depth > 1 || !bytes.HasPrefix(bytes.TrimSpace(rest), []byte(":")) {
				continue
			}
			switch string(data[start:at]) {
			case "jsonrpc":
				hasVersion = true
			case "result", "error":
				hasOutcome = true
			case "id":
				if match := idValue.FindSubmatch(rest); match != nil {
					id = match[1]
				}
			}
		}
	}
	if !hasVersion || !hasOutcome {
		return nil
	}
	return id
}

// endOfString returns the index of the quote that closes a string, or the length of data.
func endOfString(data []byte, at int) int {
	for ; at < len(data) && data[at] != '"'; at++ {
		if data[at] == '\\' {
			at++
		}
	}
	return min(at, len(data))
}
