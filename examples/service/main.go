// Service is an ordinary go-sdk server that joins a Weft fabric with one call.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/weft-mcp/weft/worker"
)

type greetInput struct {
	Name string `json:"name" jsonschema:"whom to greet"`
}

type greetOutput struct {
	Greeting string `json:"greeting"`
	Caller   string `json:"caller" jsonschema:"the user that the edge verified"`
}

func greet(_ context.Context, req *mcp.CallToolRequest, in greetInput) (*mcp.CallToolResult, greetOutput, error) {
	return nil, greetOutput{Greeting: "Hello, " + in.Name + "!", Caller: req.Extra.TokenInfo.UserID}, nil
}

type countdownInput struct {
	Seconds int `json:"seconds" jsonschema:"how long to count"`
}

// countdown reports progress, and stops when its call is cancelled.
func countdown(ctx context.Context, req *mcp.CallToolRequest, in countdownInput) (*mcp.CallToolResult, any, error) {
	for second := range in.Seconds {
		err := req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
			ProgressToken: req.Params.GetProgressToken(),
			Progress:      float64(second),
			Total:         float64(in.Seconds),
			Message:       fmt.Sprint(in.Seconds-second, " to go"),
		})
		if err != nil {
			return nil, nil, err
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "Lift-off!"}}}, nil, nil
}

type greetAllInput struct {
	Names []string `json:"names" jsonschema:"whom to greet"`
}

// greetAll calls another tool through the fabric, as its own caller. The tool could be any service's.
func greetAll(ctx context.Context, _ *mcp.CallToolRequest, in greetAllInput) (*mcp.CallToolResult, any, error) {
	all := &mcp.CallToolResult{}
	for _, name := range in.Names {
		result, err := worker.CallTool(ctx, &mcp.CallToolParams{Name: "example__greet", Arguments: greetInput{Name: name}})
		if err != nil || result.IsError {
			return result, nil, err
		}
		all.Content = append(all.Content, result.Content...)
	}
	return all, nil, nil
}

func main() {
	natsURL := flag.String("nats", "", "URL of the bus (default $WEFT_NATS, or nats://127.0.0.1:4222)")
	flag.Parse()

	server := mcp.NewServer(&mcp.Implementation{Name: "example", Version: "1.0.0"}, nil)
	// If a worker dies in mid-call, only a read-only tool is tried on another.
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true}
	mcp.AddTool(server, &mcp.Tool{Name: "greet", Description: "Greet someone by name.", Annotations: readOnly}, greet)
	mcp.AddTool(server, &mcp.Tool{Name: "greet_all", Description: "Greet several people, with greet.", Annotations: readOnly}, greetAll)
	mcp.AddTool(server, &mcp.Tool{Name: "countdown", Description: "Count down, with progress.", Annotations: readOnly}, countdown)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := worker.Run(ctx, server, &worker.Options{Service: "example", URL: *natsURL})
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
