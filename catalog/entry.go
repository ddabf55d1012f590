package catalog

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/segmentio/encoding/json"

	"github.com/weft-mcp/weft/internal/portable"
	"github.com/weft-mcp/weft/protocol"
)

// Entry is one tool, prompt, resource or resource template. It is immutable.
type Entry struct {
	Service string
	Kind    protocol.Kind
	// Name is the server's own name, URI or URI template.
	Name string
	// MergedName is a tool's or prompt's name among those of all services.
	MergedName string
	// Definition is the server's own, verbatim, unless no TypeScript client could read its input schema.
	Definition protocol.Object
	// Hash identifies the service and the definition, alike on every edge.
	Hash uint64
	// ReadOnly is a tool's readOnlyHint.
	ReadOnly bool
	// Writes says that a tool's annotations state the opposite, rather than nothing.
	Writes bool
	// Mirrored lists a tool's arguments that modern clients repeat in headers.
	Mirrored []protocol.MirroredParam
	// App is a tool's part in an MCP App.
	App protocol.AppTool

	// merged is the definition for a list that merges services.
	merged   portable.Result
	template *template
}

// shape holds the members of a definition whose types clients insist on.
type shape struct {
	Name        *string `json:"name"`
	Title       string  `json:"title"`
	Description string  `json:"description"`
	MIMEType    string  `json:"mimeType"`
	Icons       []struct {
		Src string `json:"src"`
	} `json:"icons"`
	Meta         struct{} `json:"_meta"`
	OutputSchema struct{} `json:"outputSchema"`
	Arguments    []struct {
		Name     string `json:"name"`
		Required bool   `json:"required"`
	} `json:"arguments"`
	Annotations struct {
		Title       string `json:"title"`
		ReadOnly    *bool  `json:"readOnlyHint"`
		Destructive bool   `json:"destructiveHint"`
		Idempotent  bool   `json:"idempotentHint"`
		OpenWorld   bool   `json:"openWorldHint"`
	} `json:"annotations"`
}

// hasShape reports whether the top level of an input schema is as MCP demands.
func hasShape(schema protocol.Object) bool {
	var s struct {
		Type       string   `json:"type"`
		Properties struct{} `json:"properties"`
		Required   []string `json:"required"`
	}
	_, err := json.Parse(schema, &s, json.DontMatchCaseInsensitiveStructFields)
	return err == nil && s.Type == "object"
}

// newEntry fails for a definition that cannot be listed. The era is the newest that its server speaks.
func newEntry(service string, kind protocol.Kind, definition protocol.Object, era protocol.Era) (*Entry, error) {
	sum := sha256.Sum256(append([]byte(service), definition...))
	entry := &Entry{
		Service: service, Kind: kind, Name: definition.Text(protocol.Lists[kind].Key),
		Definition: definition, Hash: binary.BigEndian.Uint64(sum[:]),
	}
	if err := entry.inspect(era); err != nil {
		return nil, fmt.Errorf("the %s %.80q: %w", protocol.Lists[kind].Noun, entry.Name, err)
	}
	return entry, nil
}

func (e *Entry) inspect(era protocol.Era) error {
	key := protocol.Lists[e.Kind].Key
	// A second name would survive the renaming, and pose as another service's tool.
	if err := e.Definition.Unambiguous(key, "annotations"); err != nil {
		return err
	}
	var s shape
	if _, err := json.Parse(e.Definition, &s, json.DontMatchCaseInsensitiveStructFields); err != nil {
		return fmt.Errorf("a member has the wrong type: %w", err)
	}
	if e.Name == "" || s.Name == nil {
		return fmt.Errorf("it lacks a %q or a name", key)
	}
	e.merged = portable.Definition(e.Definition)
	switch e.Kind {
	case protocol.Tools:
		if err := e.inspectSchema(era); err != nil {
			return err
		}
		hint := s.Annotations.ReadOnly
		e.ReadOnly = hint != nil && *hint
		e.Writes = !e.ReadOnly && (hint != nil || s.Annotations.Destructive)
		e.App = protocol.ReadAppTool(e.Definition)
		fallthrough
	case protocol.Prompts:
		e.MergedName = protocol.MergedName(e.Service, e.Name)
	case protocol.Templates:
		e.template = newTemplate(e.Name)
	default:
	}
	return nil
}

func (e *Entry) inspectSchema(era protocol.Era) error {
	schema := e.merged.Definition.Object("inputSchema")
	if schema.Text("type") != "object" {
		return errors.New(`its "inputSchema" must have the "type" "object"`)
	}
	// The modern era forbids a client to call such a tool. To a legacy server the annotation means nothing.
	if e.merged.HeaderFault != "" && era == protocol.Modern {
		return errors.New(e.merged.HeaderFault)
	}
	if !hasShape(e.Definition.Object("inputSchema")) {
		e.Definition = e.Definition.With("inputSchema", schema)
	}
	if bytes.Contains(schema, []byte("x-mcp-header")) {
		e.Mirrored = protocol.MirroredParams(schema)
	}
	return nil
}

// As returns the definition for a list that merges services, under another name or URI.
// Legacy clients fail a whole list over an output schema that is not an object's, so that is left out.
func (e *Entry) As(name string, era protocol.Era) protocol.Object {
	definition := e.merged.Definition
	if output := definition.Object("outputSchema"); output != nil && era == protocol.Legacy && output.Text("type") != "object" {
		definition = definition.Without("outputSchema")
	}
	return definition.WithText(protocol.Lists[e.Kind].Key, name)
}
