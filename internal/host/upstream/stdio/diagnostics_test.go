package stdio

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSummaryBeginsWithTheError(t *testing.T) {
	for want, output := range map[string]string{
		"Error: Cannot find module 'zod'": "node:internal/loader:1\n  throw err;\n  ^\n\nError: Cannot find module 'zod'\nRequire stack:\n" +
			strings.Repeat("    at Module._load (node:internal/loader:1:2)\n", 30) + "  code: 'MODULE_NOT_FOUND',\n}\nNode.js v22.1.0",
		"KeyError: 'TOKEN'": "ERROR starting\nTraceback (most recent call last):\n" +
			strings.Repeat("  File \"/srv/app.py\", line 3, in <module>\n    raise ValueError(key) from None\n", 30) + "KeyError: 'TOKEN'",
		"panic: assignment to entry in nil map": "panic: assignment to entry in nil map\n\ngoroutine 1 [running]:\n" +
			strings.Repeat("main.(*server).run(0xc000, {0x1, 0x2})\n\t/srv/main.go:12 +0x1d\n", 30),
		"Caused by: java.net.BindException: Address in use": "Exception in thread \"main\" java.lang.IllegalStateException: no start\n" +
			"\tat a.B.c(B.java:1)\nCaused by: java.net.BindException: Address in use\n" + strings.Repeat("\tat a.B.c(B.java:1)\n", 30) + "\t... 3 more",
		"[fatal] no token": "[fatal] no token\n" + strings.Repeat("usage of a flag\n", 30),
	} {
		d := newDiagnostics(Command{Log: slog.New(slog.DiscardHandler), Sandbox: unconfined{}})
		d.read(strings.NewReader(output))
		assert.True(t, strings.HasPrefix(d.summary(), " with "+want), d.summary())
		assert.NotRegexp(t, `Module._load|app.py|main.go|B.java`, d.summary())
	}
}
