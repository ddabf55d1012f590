package portable

import (
	"bytes"
	"maps"
	"net/url"
	"strconv"
	"strings"

	"github.com/weft-mcp/weft/protocol"
)

// references finds what a "$ref" names. It reads each part of the schema once, however many lead through it.
type references struct {
	root protocol.Object
	// children holds the members or elements of the parts that have been read, by JSON Pointer.
	children map[string]map[string][]byte
}

func newReferences(root protocol.Object) references {
	return references{root, map[string]map[string][]byte{}}
}

var unescapeStep = strings.NewReplacer("~1", "/", "~0", "~")

// find returns the part that a reference such as #/$defs/name leads to, or nil.
func (refs references) find(reference string) []byte {
	fragment, isLocal := strings.CutPrefix(reference, "#")
	pointer, err := url.PathUnescape(fragment)
	if !isLocal || err != nil || pointer != "" && pointer[0] != '/' {
		return nil
	}
	part, at := []byte(refs.root), 0
	for _, step := range strings.Split(pointer, "/")[1:] {
		part = refs.childrenOf(pointer[:at], part)[unescapeStep.Replace(step)]
		if part == nil {
			return nil
		}
		at += 1 + len(step)
	}
	return part
}

func (refs references) childrenOf(pointer string, part []byte) map[string][]byte {
	children, ok := refs.children[pointer]
	if !ok {
		children = maps.Collect(protocol.Object(part).All())
		for element := range protocol.Elements(part) {
			children[strconv.Itoa(len(children))] = element
		}
		refs.children[pointer] = children
	}
	return children
}

// withoutDangling leaves out each "$ref" that leads nowhere, as to the components of an OpenAPI document that stayed behind.
func (r *Result) withoutDangling(root protocol.Object) protocol.Object {
	if !bytes.Contains(root, []byte(`"$ref"`)) {
		return root
	}
	// Parts with names of their own can be meant in more ways than by a pointer from the root.
	names := map[string]bool{}
	walk(root, place{}, func(schema protocol.Object, _ place) protocol.Object {
		if id := schema.Text("$id"); id != "" {
			names[strings.TrimSuffix(id, "#")] = true
		}
		if name := schema.Text("$anchor"); name != "" {
			names["#"+name] = true
		}
		return schema
	})
	refs := newReferences(root)
	return walk(root, place{}, func(schema protocol.Object, at place) protocol.Object {
		reference := schema.Get("$ref")
		if reference == nil {
			return schema
		}
		text := protocol.Text(reference)
		document, _, _ := strings.Cut(text, "#")
		if part := refs.find(text); protocol.IsObject(part) || isBoolean(part) || names[text] || names[document] {
			return schema
		}
		r.fault(`"$ref" of %s is %.60s, which leads nowhere`, at, reference)
		return schema.Without("$ref")
	})
}
