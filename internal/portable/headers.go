package portable

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/weft-mcp/weft/protocol"
)

const headerKeyword = "x-mcp-header"

var (
	headerName   = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")
	isHeaderType = oneOf("string", "integer", "boolean")
)

// checkHeaders sets HeaderFault by the rules of revision 2026-07-28.
func (r *Result) checkHeaders(root protocol.Object) {
	if !bytes.Contains(root, []byte(headerKeyword)) {
		return
	}
	seen := map[string]bool{}
	walk(root, place{}, func(schema protocol.Object, at place) protocol.Object {
		if at.depth >= maxDepth {
			return protocol.Object("{}")
		}
		raw := schema.Get(headerKeyword)
		name := strings.ToLower(protocol.Text(raw))
		var problem string
		switch {
		case raw == nil:
		case at.depth == 0 || at.isIndirect:
			problem = `is not on a property that "properties" alone lead to`
		case !headerName.MatchString(protocol.Text(raw)):
			problem = "is no name of a header"
		case !isHeaderType(schema.Get("type")):
			problem = "needs the type string, integer or boolean"
		case seen[name]:
			problem = "is used twice"
		}
		if problem != "" {
			r.HeaderFault = cmp.Or(r.HeaderFault, fmt.Sprintf("the %s %.40s of %s %s", headerKeyword, raw, at, problem))
		}
		seen[name] = true
		return schema
	})
	if r.HeaderFault != "" {
		r.fault("%s", r.HeaderFault)
	}
}

// withoutUnfitHeaders also covers a valid annotation on a property that has been moved.
func (r *Result) withoutUnfitHeaders(root protocol.Object) protocol.Object {
	if !bytes.Contains(root, []byte(headerKeyword)) {
		return root
	}
	return walk(root, place{}, func(schema protocol.Object, at place) protocol.Object {
		if schema.Get(headerKeyword) != nil && (r.HeaderFault != "" || at.isIndirect) {
			return schema.Without(headerKeyword)
		}
		return schema
	})
}
