// Demo starts a small fabric from the programs beside it, calls it, and keeps it up until Ctrl-C.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/weft-mcp/weft/internal/proc"
)

const invitation = `
The fabric is up at %[1]s

Paste this into your MCP client's configuration:

  {"mcpServers": {"weft": {"type": "http", "url": "%[1]s"}}}

Workers join at %[2]s; try: bin/service --nats %[2]s
Devices join at %[3]s; try: bin/iot -mqtt %[3]s -kind lamp -id porch

Press Ctrl-C to stop.
`

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	interrupted := ctx.Err() != nil
	stop()
	if !interrupted {
		log.Fatal("demo: ", err)
	}
}

func run(ctx context.Context) error {
	stage, err := newStage()
	if err != nil {
		return err
	}
	defer stage.close()
	starting, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	fmt.Println("Starting an edge with its embedded NATS, examples/service as a worker, and examples/iot as six MQTT devices.")
	edge, err := stage.start("edge", "--data", stage.dir, "--listen", preferPort(8080),
		"--bus-listen", preferPort(4222), "--mqtt-listen", preferPort(1883))
	if err != nil {
		return err
	}
	url, urlErr := edge.Await(starting, proc.EdgeURL)
	busURL, err := edge.Await(starting, proc.BusURL)
	if urlErr != nil || err != nil {
		return errors.Join(urlErr, err)
	}
	if _, err := stage.start("service", "--nats", busURL); err != nil {
		return err
	}
	if err := show(starting, url+"/mcp", "example__greet", map[string]any{"name": "Weft"}); err != nil {
		return err
	}
	brokerURL, err := edge.Await(starting, proc.BrokerURL)
	if err != nil {
		return err
	}
	if err := showDevices(starting, stage, url+"/mcp", brokerURL); err != nil {
		return err
	}

	fmt.Printf(invitation, url+"/mcp", busURL, brokerURL)
	select {
	case <-ctx.Done():
		return nil
	case <-edge.Exited():
		return fmt.Errorf("the edge stopped:\n%s", edge.Output())
	}
}

func connect(ctx context.Context, url string) (*mcp.ClientSession, error) {
	return mcp.NewClient(&mcp.Implementation{Name: "demo", Version: "1"}, nil).Connect(ctx, &mcp.StreamableClientTransport{Endpoint: url}, nil)
}

// show waits until a tool is listed, calls it with the official client, and prints the call.
func show(ctx context.Context, url, tool string, arguments map[string]any) error {
	session, err := connect(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = session.Close() }()
	for {
		list, err := session.ListTools(ctx, nil)
		if err != nil {
			return fmt.Errorf("waiting for the tool %s: %w", tool, err)
		}
		if slices.ContainsFunc(list.Tools, func(t *mcp.Tool) bool { return t.Name == tool }) {
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		return err
	}
	sent, _ := json.Marshal(arguments)
	if result.IsError {
		content, _ := json.Marshal(result.Content)
		return fmt.Errorf("%s failed: %s", tool, content)
	}
	received, err := json.Marshal(result.StructuredContent)
	fmt.Printf("\n  → %s %s\n  ← %s\n", tool, sent, received)
	return err
}
