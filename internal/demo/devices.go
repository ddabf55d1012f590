package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// showDevices starts a few devices, and calls one and then many.
func showDevices(ctx context.Context, stage *stage, url, broker string) error {
	for kind, count := range map[string]int{"lamp": 3, "thermostat": 3} {
		if _, err := stage.start("iot", "-mqtt", broker, "-kind", kind, "-count", strconv.Itoa(count)); err != nil {
			return err
		}
		if err := awaitDevices(ctx, url, kind, count); err != nil {
			return fmt.Errorf("waiting for each %s: %w", kind, err)
		}
	}
	if err := show(ctx, url, "lamp__switch", map[string]any{"device": "lamp-1", "on": true}); err != nil {
		return err
	}
	return show(ctx, url, "thermostat__read", map[string]any{"devices": map[string]any{}})
}

func awaitDevices(ctx context.Context, url, kind string, count int) error {
	session, err := connect(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = session.Close() }()
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		// The call fails until the first device has said hello.
		if result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: kind + "__devices"}); err == nil {
			var found struct{ Online int }
			if content, _ := json.Marshal(result.StructuredContent); json.Unmarshal(content, &found) == nil && found.Online >= count {
				return nil
			}
		}
	}
	return ctx.Err()
}
