package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/weft-mcp/weft/internal/pause"
)

const pollInterval = 20 * time.Millisecond

// client is the official one, as a user's program would have it.
type client struct{ *mcp.ClientSession }

func connect(ctx context.Context, url string) (client, error) {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "demo", Version: "1"}, nil).Connect(ctx, &mcp.StreamableClientTransport{Endpoint: url}, nil)
	return client{session}, err
}

// call waits until a tool is listed, and returns its structured result.
func (c client) call(ctx context.Context, tool, arguments string) ([]byte, error) {
	for {
		list, err := c.ListTools(ctx, nil)
		if err != nil {
			return nil, fmt.Errorf("waiting for the tool %s: %w", tool, err)
		}
		if slices.ContainsFunc(list.Tools, func(t *mcp.Tool) bool { return t.Name == tool }) {
			break
		}
		pause.For(ctx, pollInterval)
	}
	result, err := c.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	if err != nil {
		return nil, err
	}
	if result.IsError {
		content, _ := json.Marshal(result.Content)
		return nil, fmt.Errorf("%s failed: %s", tool, content)
	}
	return json.Marshal(result.StructuredContent)
}

// show prints a call.
func (c client) show(ctx context.Context, tool, arguments string) error {
	result, err := c.call(ctx, tool, arguments)
	if err == nil {
		fmt.Printf("\n  → %s %s\n  ← %s\n", tool, arguments, result)
	}
	return err
}

func (c client) awaitDevices(ctx context.Context, kind string, count int) error {
	for {
		var found struct{ Online int }
		result, err := c.call(ctx, kind+"__devices", "{}")
		if err == nil {
			err = json.Unmarshal(result, &found)
		}
		if err != nil || found.Online >= count {
			return err
		}
		pause.For(ctx, pollInterval)
	}
}
