package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/weft-mcp/weft/admin/api"
	"github.com/weft-mcp/weft/internal/terminal"
)

type logs struct {
	Service string `arg:"" help:"The service."`
	Lines   uint16 `short:"n" default:"100" help:"How many lines to print. Each worker keeps 500."`
	Follow  bool   `short:"f" help:"Keep printing new lines."`
}

func (*logs) Help() string {
	return examples("The log has what a hosted server writes to standard error. With --json, each line is one object.",
		"weft logs github", "weft logs github -n 20 --follow")
}

func (l *logs) Run(ctx context.Context, e *edge, out *output) error {
	const interval, whileFollowing = time.Second, 10_000
	shown := map[api.LogLine]bool{}
	for first := true; ; first = false {
		var log api.Logs
		most := int(l.Lines)
		if l.Follow {
			most = whileFollowing
		}
		if err := e.get(ctx, servicePath(l.Service, "logs"), url.Values{"lines": {strconv.Itoa(most)}}, &log); err != nil {
			return err
		}
		current := map[api.LogLine]bool{}
		for i, line := range log.Lines {
			line.Time = line.Time.Local()
			if current[line] = true; !shown[line] && (!first || len(log.Lines)-i <= int(l.Lines)) {
				out.showLine(line, terminal.Line(fmt.Sprintf("%s %s %s %s", line.Time.Format(time.DateTime), line.Process, line.Level, line.Text)))
			}
		}
		if shown = current; log.Problems != nil && !l.Follow {
			return errors.New(strings.Join(log.Problems, "; "))
		} else if log.Problems != nil && first {
			note("%s", strings.Join(log.Problems, "; "))
		}
		if !l.Follow || out.err != nil || !sleep(ctx, interval) {
			return nil
		}
	}
}

// sleep reports whether ctx lasted.
func sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}
