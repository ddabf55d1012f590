package protocol

import "cmp"

// metaRedacted is a copy of what an error, a failed tool, progress or a task says, less the secrets that its worker knows.
// Clients get the original, which may be a link that they must open. Operators get the copy.
const metaRedacted = "weft/redacted"

// said returns the text that an error, a tool's result, progress or a task has for people.
func (o Object) said() string {
	if text := cmp.Or(o.Text("message"), o.Text("statusMessage")); text != "" && !o.Is("isError") {
		return text
	}
	for content := range Elements(o.Get("content")) {
		if text := Object(content).Text("text"); text != "" {
			return text
		}
	}
	return ""
}

// WithRedacted adds metaRedacted, if redact changes what o says.
func (o Object) WithRedacted(redact func(string) string) Object {
	const longest = 4 << 10 // More than any report keeps.
	said := o.said()
	if redacted := redact(said); redacted != said {
		return o.WithMeta(metaRedacted, Quote(redacted[:min(len(redacted), longest)]))
	}
	return o
}

// Reportable returns what an error, a tool's result, progress or a task says, as the console or a trace may show it.
func (o Object) Reportable() string {
	if redacted := o.Object("_meta").Text(metaRedacted); redacted != "" {
		return redacted
	}
	return o.said()
}
