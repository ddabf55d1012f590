package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/weft-mcp/weft/protocol"
)

func init() {
	scenarios = append(scenarios, scenario{"hosted-calls", hostedCalls}, scenario{"hosted-start", hostedStart})
}

// serversFile writes a file whose entries each run the benchmark's server over stdio.
func (r *rig) serversFile(entries int, env map[string]string) string {
	servers := map[string]any{}
	for i := range entries {
		servers[fmt.Sprint("s", i)] = map[string]any{"command": r.program("bench"), "args": []string{"role", "stdio"}, "env": env}
	}
	path := filepath.Join(r.dir, fmt.Sprint("servers-", len(r.processes), ".json"))
	r.check(os.WriteFile(path, protocol.Marshal(map[string]any{"mcpServers": servers}), 0o600))
	return path
}

// hostedCalls runs the server with the baseline's collector setting, and then with none.
func hostedCalls(r *rig) {
	tuned, untuned := r.fabric("--servers", r.serversFile(1, map[string]string{"GOGC": "800"})), r.fabric("--servers", r.serversFile(1, nil))
	compare := func(label string, goal float64, f fabric, revision string) {
		r.awaitService(f, "s0")
		r.ratio(label, goal, 64,
			echoes(target{url: r.baseline(revision), revision: revision}, "echo", 64),
			echoes(target{url: f.url + "/mcp", revision: revision}, "s0__echo", 64))
	}
	for _, revision := range []string{legacy, modern} {
		compare("stdio server, 64 B, 64 conn., "+revision, 0.75, tuned, revision)
	}
	compare("the same with no GOGC, "+legacy, 0, untuned, legacy)
}

// hostedStart counts from the start of the edge, so the servers' own start is part of the figure.
func hostedStart(r *rig) {
	const entries = 50
	for _, revision := range []string{legacy, modern} {
		file, began := r.serversFile(entries, nil), time.Now()
		f := r.fabric("--servers", file)
		c, err := dialHTTP(target{url: f.url + "/mcp", revision: revision})
		r.check(err)
		request := protocol.NewRequest([]byte("1"), "tools/list", c.client.Introduce(protocol.Object("{}")))
		for listed := 0; listed < entries; time.Sleep(5 * time.Millisecond) {
			body, err := c.post(request, "")
			r.check(err)
			if listed = bytes.Count(body, []byte(`"inputSchema"`)); time.Since(began) > time.Minute {
				r.check(fmt.Errorf("only %d of %d entries are listed", listed, entries))
			}
		}
		took := time.Since(began).Seconds()
		c.close()
		row("50 entries started and listed, "+revision, fmt.Sprintf("%6.2f s", took), atMost(took, 2, " s"))
		f.edge.Stop(10 * time.Second)
	}
}
