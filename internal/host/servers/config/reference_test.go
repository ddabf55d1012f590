package config

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/manual"
)

// The keys are the first names in the cases of the reader's switches. The others are aliases.
func TestReference(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "reader.go", nil, 0)
	require.NoError(t, err)
	prefixes := map[string]string{"readKey": "", "readOwnKey": "", "readOAuth": "oauth."}
	spellings := map[string]string{"clientid": "client_id", "clientsecret": "client_secret", "callbackport": "callback_port", "tokenurl": "token_url",
		"clientmetadataurl": "client_metadata_url", "redirecturi": "redirect_uri"}
	var keys []string
	for _, declaration := range file.Decls {
		function, ok := declaration.(*ast.FuncDecl)
		if !ok {
			continue
		}
		prefix, readsKeys := prefixes[function.Name.Name]
		for node := range ast.Preorder(function) {
			if clause, ok := node.(*ast.CaseClause); ok && readsKeys && len(clause.List) > 0 {
				if literal, ok := clause.List[0].(*ast.BasicLit); ok && literal.Kind == token.STRING {
					key := strings.Trim(literal.Value, `"`)
					keys = append(keys, prefix+cmp.Or(spellings[key], key))
				}
			}
		}
	}
	manual.Keys(t, "servers", keys)
}
