package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/worker"
)

func init() {
	scenarios = append(scenarios, scenario{"greedy", greedyUsers})
	roles["greedy-stdio"] = func(ctx context.Context, _ []string) error { return holdingServer().Run(ctx, &mcp.StdioTransport{}) }
	roles["greedy-worker"] = func(ctx context.Context, args []string) error {
		return worker.Run(ctx, holdingServer(), &worker.Options{Service: "bench", URL: args[0], Tasks: worker.TaskModes{"hold": worker.TaskOptional}})
	}
}

const (
	// greedyMemory is the edge's, and its only limit that is not a default.
	greedyMemory = 512 << 20
	// settleTime lets the edge take in what the greedy user has sent.
	settleTime = 3 * time.Second
	// minSamples keeps a p99 of slow calls from resting on two or three of them.
	minSamples = 100
)

// holdingServer adds a tool that never ends, and one with a result of any size.
func holdingServer() *mcp.Server {
	server := newServerFlags().server(nil)
	mcp.AddTool(server, &mcp.Tool{Name: "hold"}, func(ctx context.Context, _ *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		<-ctx.Done()
		return nil, nil, ctx.Err()
	})
	mcp.AddTool(server, &mcp.Tool{Name: "big"}, func(_ context.Context, _ *mcp.CallToolRequest, in struct{ Size int }) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: strings.Repeat("x", in.Size)}}}, nil, nil
	})
	return server
}

// greed is what one user does, and the calls of another that it could hurt.
type greed struct {
	label    string
	isHosted bool
	begin    func(*greedyUser)
	quiet    func(target) workload
}

func greedyUsers(r *rig) {
	echo := func(size int) func(target) workload {
		return func(to target) workload { return echoes(to, "bench__echo", size) }
	}
	for _, g := range []greed{
		{"1,100 long tasks; 64 B calls", false, (*greedyUser).makeTasks, echo(64)},
		{"66 calls, other capabilities; 64 B calls", true, (*greedyUser).varyCapabilities, echo(64)},
		{"24 bodies that never come; 300 KB calls", false, (*greedyUser).declareBodies, echo(300_000)},
		{"74 results read slowly; 10 MB results", false, (*greedyUser).readSlowly, largeResults},
		{"the same from a hosted server", true, (*greedyUser).readSlowly, largeResults},
		{"1,700 unfinished headers; 64 B calls", false, (*greedyUser).leaveHeadersOpen, echo(64)},
	} {
		r.check(runScenario(r.ctx, r.options, scenario{run: g.run}))
	}
}

func (g greed) run(r *rig) {
	f := r.twoUserFabric(g.isHosted)
	quiet := g.quiet(target{url: f.url + "/mcp", revision: legacy, token: "quiet"})
	warm := r.measure(quiet, 1, r.duration/2)
	duration := max(r.duration, minSamples*warm.p50)
	before := r.measure(quiet, 1, duration)

	user := &greedyUser{rig: r, to: target{url: f.url + "/mcp", revision: modern, token: "greedy"}}
	defer user.leave()
	g.begin(user)
	time.Sleep(settleTime)
	began := time.Now()
	r.measure(quiet, 1, time.Millisecond)
	arrival := time.Since(began)
	beside := r.measure(quiet, 1, duration) // Any error ends the scenario.
	slower, peak := float64(beside.p99)/float64(before.p99), r.megabytes(f.edge, "VmHWM")
	row(g.label, fmt.Sprintf("%6.2f×  p99 %.2f against %.2f ms, no error", slower, milliseconds(beside.p99), milliseconds(before.p99)), atMost(slower, 3, "×"))
	row("", fmt.Sprintf("a new client is served in %.2f s; the edge peaks at %.0f MB", arrival.Seconds(), peak), atMost(peak, greedyMemory/1_000_000, " MB"))
}

// twoUserFabric serves holdingServer as "bench", from a library worker or else as a legacy stdio server that the edge hosts.
func (r *rig) twoUserFabric(isHosted bool) fabric {
	write := func(name string, content object) string {
		path := filepath.Join(r.dir, name)
		r.check(os.WriteFile(path, protocol.Marshal(content), 0o600))
		return path
	}
	args := []string{"--memory", fmt.Sprint(greedyMemory), "--config", write("weft.yaml", object{"auth": object{
		"keys": []object{{"user": "quiet", "key": "quiet"}, {"user": "greedy", "key": "greedy"}},
		"bus":  []object{{"user": "bench", "password": "bench", "services": "bench"}},
	}})}
	if isHosted {
		entry := object{"command": r.program("bench"), "args": []string{"role", "greedy-stdio"}, "protocol": "legacy"}
		return r.fabric(append(args, "--servers", write("servers.json", object{"mcpServers": object{"bench": entry}}))...)
	}
	f := r.fabric(args...)
	r.await(r.start(nil, "bench", "role", "greedy-worker", strings.Replace(f.nats, "//", "//bench:bench@", 1)), "serving")
	return f
}

func largeResults(to target) workload {
	const size = 10_000_000
	return overHTTP(to, func(c *httpClient) operation {
		params := c.introduce(bigParams(size))
		return func(n int) error {
			result, err := c.send(n, protocol.MethodCallTool, "bench__big", params)
			if err == nil && len(result) < size {
				return wrongResult{result}
			}
			return err
		}
	})
}

func bigParams(size int) protocol.Object {
	return protocol.Object(fmt.Sprintf(`{"name":"bench__big","arguments":{"Size":%d}}`, size))
}

const holdParams = `{"name":"bench__hold","arguments":{}}`

// greedyUser holds its connections until it leaves. What the edge answers on them, or whether it hangs up, does not matter.
type greedyUser struct {
	*rig
	to    target
	conns []net.Conn
	group sync.WaitGroup
}

func (u *greedyUser) connect() *httpClient {
	c, err := connectHTTP(u.to)
	u.check(err)
	u.conns = append(u.conns, c.conn)
	return c
}

func (u *greedyUser) leave() {
	for _, conn := range u.conns {
		_ = conn.Close()
	}
	u.group.Wait()
}

func (u *greedyUser) makeTasks() {
	c := u.connect()
	c.client.Capabilities = protocol.WithTasks(nil)
	for n := range 1100 {
		handle, err := c.send(n, protocol.MethodCallTool, "bench__hold", c.introduce(protocol.Object(holdParams)))
		if err == nil && handle.Text("taskId") == "" {
			err = wrongResult{handle}
		}
		u.check(err)
	}
	c.close()
}

func (u *greedyUser) varyCapabilities() {
	for n := range 66 {
		c := u.connect()
		c.client.Capabilities = protocol.Object(fmt.Sprintf(`{"experimental":{"x%d":{}}}`, n))
		u.group.Go(func() {
			_, _ = c.send(n, protocol.MethodCallTool, "bench__hold", c.introduce(protocol.Object(holdParams)))
		})
	}
}

func (u *greedyUser) declareBodies() {
	for range 24 {
		c := u.connect()
		_, err := fmt.Fprintf(c.conn, "%sContent-Length: %d\r\n\r\n{", c.head, protocol.MaxMessageSize)
		u.check(err)
	}
}

func (u *greedyUser) readSlowly() {
	for n := range 74 {
		c := u.connect()
		c.reader.Reset(slowReader{c.conn})
		u.group.Go(func() { _, _ = c.send(n, protocol.MethodCallTool, "bench__big", c.introduce(bigParams(30_000_000))) })
		time.Sleep(100 * time.Millisecond) // Else the server is still making results when the timing starts.
	}
}

// slowReader is just fast enough that the edge does not give it up.
type slowReader struct{ io.Reader }

func (s slowReader) Read(data []byte) (int, error) {
	time.Sleep(100 * time.Millisecond)
	return s.Reader.Read(data[:min(len(data), 10_000)])
}

func (u *greedyUser) leaveHeadersOpen() {
	head := []byte("POST /mcp HTTP/1.1\r\n")
	for n := range 250 { // Just within both limits of a head, so that it is not refused at once.
		head = fmt.Appendf(head, "%x: %0500d\r\n", n, 0)
	}
	for range 1700 {
		c := u.connect()
		u.group.Go(func() { _, _ = c.conn.Write(head) })
	}
}
