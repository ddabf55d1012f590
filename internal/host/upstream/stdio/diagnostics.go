package stdio

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	keptLines     = 10
	maxLineLength = 500
	// errorLifetime is how long a line with an error may be the cause of what the server writes last.
	errorLifetime = 5 * time.Second
)

// A crash ends in a stack trace, whose frames would push the error out of the last lines.
var (
	// stackFrame matches those of Node, Java, .NET, Python, Go, Ruby and Rust, without their indentation.
	stackFrame = regexp.MustCompile(`^(at |File ".*", line \d+|\.\.\. \d+ |goroutine \d+ |created by |from \S+:\d+|\d+: |[\^~]+$|\S+\.go:\d+|[\w./()*\[\]-]+\(.*\)$)`)
	// uncaughtError matches how their runtimes name the error. Of several, the last is the cause.
	uncaughtError = regexp.MustCompile(`^(Caused by: |Exception in thread ".*" |Uncaught |Unhandled exception\. )?[\w.$]*(Error|Exception)( \[\w+\])?: |^(panic|fatal error): | panicked at `)
	loggedError   = regexp.MustCompile(`(?i)\b(error|fatal)\b`)
)

// diagnostics logs what a server writes for people, and keeps the last of it.
type diagnostics struct {
	command Command
	pace    *rate.Limiter

	mu      sync.Mutex
	last    []string // without stack frames
	skipped int
	// errorLine is the line that best says what went wrong, and errorAt when it came.
	errorLine string
	errorAt   time.Time
	output    *output
}

func newDiagnostics(command Command) *diagnostics {
	return &diagnostics{command: command, pace: rate.NewLimiter(50, 500), output: command.Crashes.newOutput()}
}

func (d *diagnostics) read(stderr io.Reader) {
	eachLine(stderr, bufferSize, func(line []byte, _ bool) {
		d.command.Sandbox.Observe(line)
		d.add("stderr", line)
	})
}

func (d *diagnostics) add(stream string, line []byte) {
	// Cutting first could leave the start of a secret that no longer matches.
	text := d.command.Secrets.Text(string(line[:min(len(line), bufferSize)]))
	if len(text) > maxLineLength {
		text = text[:maxLineLength] + "…"
	}
	text = strings.ToValidUTF8(text, "?")
	d.mu.Lock()
	defer d.mu.Unlock()
	d.keepLocked(text)
	if d.output.add(text) {
		return
	}
	if !d.pace.Allow() {
		d.skipped++
		return
	}
	if d.skipped > 0 {
		d.command.Log.Info("server output", stream, text, "skipped_lines", d.skipped)
	} else {
		d.command.Log.Info("server output", stream, text)
	}
	d.skipped = 0
}

func (d *diagnostics) keepLocked(line string) {
	if time.Since(d.errorAt) > errorLifetime {
		d.errorLine = ""
	}
	switch {
	case stackFrame.MatchString(line):
		return
	case uncaughtError.MatchString(line), d.errorLine == "" && loggedError.MatchString(line):
		d.errorLine, d.errorAt = line, time.Now()
	}
	d.last = append(d.last, line)
	if len(d.last) > keptLines {
		d.last = slices.Delete(d.last, 0, 1)
	}
}

// noteCrash follows the end of a process that has failed.
func (d *diagnostics) noteCrash() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.output.noteCrash()
}

// summary has the error first, since a table shows only its start.
func (d *diagnostics) summary() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	var summary string
	if d.errorLine != "" {
		summary = " with " + d.errorLine
	}
	others := slices.DeleteFunc(slices.Clone(d.last), func(line string) bool { return line == d.errorLine })
	if len(others) > 0 {
		summary += "; its last output: " + strings.Join(others, " | ")
	}
	return summary
}
