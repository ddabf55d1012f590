package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/weft-mcp/weft/internal/terminal"
	"github.com/weft-mcp/weft/protocol"
)

// output is standard output. All text passes through it, so that none can drive the terminal.
type output struct {
	json bool
	err  error // of the first write that failed
}

// print ends the text with a line break.
func (o *output) print(text string) {
	if text != "" {
		_, err := fmt.Println(terminal.Text(strings.TrimSuffix(text, "\n")))
		o.err = cmp.Or(o.err, err)
	}
}

// Write implements io.Writer, for whole lines.
func (o *output) Write(text []byte) (int, error) {
	o.print(string(text))
	return len(text), o.err
}

// show prints a document as JSON, or else runs forPeople.
func (o *output) show(document any, forPeople func()) {
	if o.json {
		o.print(indented(protocol.Marshal(document)))
	} else {
		forPeople()
	}
}

// showLine is show for one of a stream of documents.
func (o *output) showLine(document any, forPeople string) {
	if o.json {
		forPeople = string(protocol.Marshal(document))
	}
	o.print(forPeople)
}

func indented(valid []byte) string {
	var out bytes.Buffer
	_ = json.Indent(&out, valid, "", "  ")
	return out.String()
}

// note writes a line that is no part of the result to standard error.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, terminal.Line(fmt.Sprintf(format, args...)))
}

func duration(millis float64) string {
	switch {
	case millis >= 1000:
		return strconv.FormatFloat(millis/1000, 'f', 1, 64) + "s"
	case millis >= 10:
		return strconv.FormatFloat(millis, 'f', 0, 64) + "ms"
	}
	return strconv.FormatFloat(millis, 'f', 2, 64) + "ms"
}

func ago(then time.Time) string {
	if then.IsZero() {
		return "never"
	}
	return max(0, time.Since(then)).Truncate(time.Second).String() + " ago"
}

// examples is the detailed help of a command.
func examples(about string, commands ...string) string {
	return strings.TrimSpace(about + "\n\nExamples:\n\n\t" + strings.Join(commands, "\n\t"))
}
