package stdio

import (
	"regexp"
	"sync"
	"time"

	"github.com/weft-mcp/weft/protocol"
)

const (
	// crashLoopTime is how long a process may run, and the next may take to start, for both to be in one crash loop.
	crashLoopTime = time.Minute
	// maxKnownLines is how many different lines of a process are remembered.
	maxKnownLines = 2000
)

// numbers differ between two runs that fail alike, as times, addresses and process ids do.
var numbers = regexp.MustCompile(`0x[[:xdigit:]]+|\d+`)

// Crashes remembers what the last crashed process of one server wrote, so that a crash loop logs it once.
// The zero value is ready for use, and safe for concurrent use. Nil remembers nothing.
type Crashes struct {
	mu    sync.Mutex
	lines map[string]bool // never changed
	at    time.Time
}

// output is what one process has written soon after its start. It is not safe for concurrent use.
type output struct {
	crashes *Crashes
	began   time.Time
	// before holds the lines of the crash that this process follows.
	before, lines map[string]bool
}

func (c *Crashes) newOutput() *output {
	o := &output{crashes: c, began: time.Now(), lines: map[string]bool{}}
	if c == nil {
		return o
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.at) < crashLoopTime {
		o.before = c.lines
	}
	return o
}

// add takes a line, and reports whether the crashed process before has written it too.
func (o *output) add(line string) (isRepeat bool) {
	if time.Since(o.began) > crashLoopTime {
		o.before, o.lines = nil, nil
		return false
	}
	if len(o.lines) >= maxKnownLines {
		return o.before != nil // A crash loop that writes this much would flood the log with the rest.
	}
	key := protocol.Digest([]byte(numbers.ReplaceAllString(line, "0")))
	o.lines[key] = true
	return o.before[key]
}

func (o *output) noteCrash() {
	if o.crashes == nil || time.Since(o.began) > crashLoopTime {
		return
	}
	o.crashes.mu.Lock()
	defer o.crashes.mu.Unlock()
	o.crashes.lines, o.crashes.at = o.lines, time.Now()
}
