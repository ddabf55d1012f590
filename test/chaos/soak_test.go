//go:build chaos

package chaos

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/test/testbed"
)

var soak = flag.Duration("soak", 10*time.Second, "how long the soak lasts")

// usage is what a process holds.
type usage struct{ goroutines, descriptors, heapMB float64 }

func usageOf(t *testing.T, url string) usage {
	metrics := testbed.NewRaw(t, url+"/metrics").Do(http.MethodGet, "").Body()
	value := func(name string) float64 {
		match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(metrics)
		require.NotNil(t, match, name)
		number, err := strconv.ParseFloat(match[1], 64)
		require.NoError(t, err)
		return number
	}
	return usage{value("go_goroutines"), value("process_open_fds"), value("go_memstats_heap_alloc_bytes") / 1e6}
}

// visit is one client's stay: it uses what holds resources, and leaves without tidying up.
func visit(t *testing.T, url string, n int) {
	legacy, modern := testbed.NewRaw(t, url).As(testbed.Legacy), testbed.NewRaw(t, url).As(testbed.Modern)
	legacy.Get("")
	legacy.Request("1", "resources/subscribe", fmt.Sprintf(`{"uri":"fixture://items/%d"}`, n)).Result()
	modern.Request("1", "subscriptions/listen", `{"notifications":{"toolsListChanged":true}}`).Next()
	for _, c := range []testbed.Raw{legacy, modern} {
		c.Call("fx__echo", `{"text":"`+strings.Repeat("x", n%8<<16)+`"}`).Result()
		c.Request("2", "tools/call", `{"name":"fx__progress","arguments":{"count":50},"_meta":{"progressToken":1}}`).Result()
		c.Request("3", "tools/call", `{"name":"fx__progress","arguments":{"count":3,"millis":5},"_meta":{"progressToken":1}}`).Close()
	}
	legacy.Call("fx__wait", `{"text":"never"}`)
	if n%2 == 0 {
		legacy.Do(http.MethodDelete, "")
	} else {
		legacy.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`)
	}
}

func TestChaosSoakLeavesNothingBehind(t *testing.T) {
	t.Parallel() // It mostly waits.
	f := testbed.NewFabric(t)
	worker := f.Worker("--listen", "127.0.0.1:0", "--name", "fx", "--isolation", "shared", "--", testbed.Program(t, testbed.FixtureProgram))
	urls := map[string]string{"edge": f.Edge().URL, "worker": worker.Await(`msg="probes and metrics" url=(\S+)`)}
	t.Run("warm-up", func(t *testing.T) { visit(t, urls["edge"]+"/mcp", 0) })
	idle := map[string]usage{"edge": usageOf(t, urls["edge"]), "worker": usageOf(t, urls["worker"])}

	ctx, stop := context.WithTimeout(t.Context(), *soak)
	defer stop()
	visits := 0
	for ; ctx.Err() == nil && !t.Failed(); visits += 16 {
		var group sync.WaitGroup
		for n := range 16 {
			// A subtest's end closes its connections.
			group.Go(func() { t.Run("visit", func(t *testing.T) { visit(t, urls["edge"]+"/mcp", visits+n) }) })
		}
		group.Wait()
	}
	http.DefaultClient.CloseIdleConnections()

	for name, url := range urls {
		var now usage
		// A worker keeps streamed calls for a minute. Sessions stay cached, and pools keep a few goroutines.
		assert.Eventually(t, func() bool {
			now = usageOf(t, url)
			return now.goroutines <= idle[name].goroutines+8 && now.descriptors <= idle[name].descriptors+2 && now.heapMB <= idle[name].heapMB+16
		}, 3*time.Minute, 2*time.Second, name)
		t.Logf("%s after %d visits: %+v; idle before: %+v", name, visits, now, idle[name])
	}
}
