//go:build interop && unix

package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/test/testbed"
)

// serveAppsHost returns the address of a page that shows every app of an endpoint.
func serveAppsHost(t *testing.T) string {
	script, err := exec.CommandContext(t.Context(), nodeModule(t, ".bin/esbuild"), "--bundle", "--format=esm", "js/browser/apps-host.js").Output()
	require.NoError(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kind, body := "text/html", []byte(`<!doctype html><body><script type="module" src="/host.js"></script>`)
		if r.URL.Path == "/host.js" {
			kind, body = "text/javascript", script
		}
		w.Header().Set("Content-Type", kind)
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// inApp runs a script on the document of the page that a tool has opened.
func (b *browser) inApp(tool, script string) string {
	b.t.Helper()
	return b.eval("document.getElementById(%q).contentDocument.%s", tool, script)
}

func (b *browser) seesInApp(tool, pattern string) (match string) {
	b.t.Helper()
	testbed.Eventually(b.t, tool+" shows "+pattern, func() bool {
		match = regexp.MustCompile(pattern).FindString(b.inApp(tool, "body.innerText"))
		return match != ""
	})
	return match
}

// The two clocks have the same tool and the same address for their different pages.
func TestInteropOfficialAppsInChromium(t *testing.T) {
	host, entries := serveAppsHost(t), args{}
	for name, sample := range map[string]string{"clock": "basic-vanillajs", "twin": "basic-preact", "monitor": "system-monitor"} {
		entries[name] = args{"command": "node", "args": []string{nodeModule(t, "@modelcontextprotocol/server-"+sample+"/dist/index.js"), "--stdio"}}
	}
	config := testbed.File(t, "weft.yaml", "views: {two: {services: [clock, monitor]}}")
	e, _ := hostAll(t, entries, "--allowed-origins", host, "--config", config, "--start-wait", "1m")
	const timestamp = `\d{4}-\d\d-\d\dT[\d:.]+Z`

	testbed.EachEra(t, func(t *testing.T, revision string) {
		at := func(path string) string {
			return host + "?" + url.Values{"url": {e.URL + path}, "revision": {revision}}.Encode()
		}
		b := newBrowser(t, at("/views/two/mcp"))
		b.sees("showing clock__get-time", "showing monitor__get-system-info")
		first := b.seesInApp("clock__get-time", timestamp)
		b.inApp("clock__get-time", `getElementById("get-time-btn").click()`)
		testbed.Eventually(t, "the page has called its tool", func() bool { return b.seesInApp("clock__get-time", timestamp) != first })
		b.seesInApp("monitor__get-system-info", `\d+%`) // which only the page's own tool tells

		b.eval("location.href = %q", at("/mcp"))
		b.sees("showing clock__get-time", "showing twin__get-time", "showing monitor__get-system-info")
		b.seesInApp("twin__get-time", timestamp)
		b.seesInApp("monitor__get-system-info", `\d+%`)
		assert.Equal(t, "null", b.inApp("twin__get-time", `getElementById("get-time-btn")`))
		assert.NotEqual(t, "null", b.inApp("clock__get-time", `getElementById("get-time-btn")`))
	})
}
