package protocol_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/weft-mcp/weft/protocol"
)

func TestMergedNamesFitClientsAndLeadBackToTheirService(t *testing.T) {
	services := rapid.StringMatching(`[a-z_-]{1,42}`).Filter(func(name string) bool { return protocol.CheckServiceName(name) == nil })
	names := rapid.OneOf(rapid.StringN(1, 80, -1), rapid.StringMatching(`[a_./]{1,60}`))
	rapid.Check(t, func(t *rapid.T) {
		service, a, b := services.Draw(t, "service"), names.Draw(t, "a"), names.Draw(t, "b")
		merged := protocol.MergedName(service, a)
		require.Regexp(t, `^[A-Za-z0-9_-]{1,50}$`, merged)
		require.Equal(t, service, protocol.ServiceOf(merged))
		require.Equal(t, a == b, merged == protocol.MergedName(service, b))
	})
	assert.Equal(t, "crm__find-user", protocol.MergedName("crm", "find-user"))
	assert.Regexp(t, `^crm__find_user_[0-9a-f]{7}$`, protocol.MergedName("crm", "find.user"))
}

func TestServiceNamesAreSafeInSubjects(t *testing.T) {
	for _, name := range []string{"", "a.b", "a b", "*", ">", "a__b", "_a", "a_", "é", "a\n", strings.Repeat("a", 41)} {
		assert.Error(t, protocol.CheckServiceName(name), name)
	}
}

func FuzzHeaderEncoding(f *testing.F) {
	for _, seed := range []string{"plain", " padded ", "世界", "a\r\nb", "=?base64?literal?=", "=?base64?YQ==?="} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		encoded := protocol.EncodeHeader(text)
		require.Regexp(t, `^([!-~]([\t -~]*[!-~])?)?$`, encoded)
		decoded, ok := protocol.DecodeHeader(encoded)
		require.True(t, ok)
		require.Equal(t, text, decoded)
	})
}

func TestAnAliasLeadsBackAndKeepsTheSchemeOfAPage(t *testing.T) {
	uris := rapid.StringMatching(`(ui://|ui://weft/|weft://|file:///|)[a-z/{}?#]{0,12}`)
	rapid.Check(t, func(t *rapid.T) {
		uri := uris.Draw(t, "uri")
		alias := protocol.AliasURI("crm", uri)
		service, own, ok := protocol.SplitAlias(alias)
		require.Equal(t, []any{"crm", uri, true}, []any{service, own, ok})
		require.Equal(t, protocol.IsPage(uri), protocol.IsPage(alias))
	})
}
