package peer

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/protocol"
)

var responseIDs = map[string]string{
	`{"jsonrpc":"2.0","id":7,"result":{"x":NaN}}`:                      "7",
	`{"result": {"id": 1, "x": -Infinity}, "id": 7, "jsonrpc": "2.0"}`: "7",
	`{"error":null,"id":"7","jsonrpc":"2.0","result":["\"id\":1",]}`:   "7",
	`{"jsonrpc":"2.0","id":7,"result":{"text":"cut at a raw line brea`: "7",
	`{"jsonrpc":"2.0","id":7,"method":"ping","params":{"result":NaN}}`: "",
	`{"jsonrpc":"2.0","id":null,"error":NaN}`:                          "",
	`{"id":7,"error":NaN,"level":"jsonrpc"}`:                           "",
	`sent {"jsonrpc":"2.0","id":7,"result":NaN}`:                       "",
	`{"level":1}{"jsonrpc":"2.0","id":7,"result":{}}`:                  "",
	`{"\`: "",
}

func TestResponseID(t *testing.T) {
	for data, want := range responseIDs {
		assert.Equal(t, want, string(ResponseID([]byte(data))), data)
	}
}

func FuzzResponseID(f *testing.F) {
	for data := range responseIDs {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, text string) {
		assert.Regexp(t, `^\d*$`, string(ResponseID([]byte(text))))
		assert.Equal(t, "7", string(ResponseID([]byte(`{"result":[NaN,`+string(protocol.Quote(text))+`],"id":7,"jsonrpc":"2.0"}`))))
	})
}
