// Iot plays a thermostat or a lamp, or a whole fleet of them, each on an MQTT connection of its own.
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

	"golang.org/x/sync/errgroup"
)

var rooms = []string{"kitchen", "hall", "office", "attic"}

func main() {
	if err := run(); err != nil {
		log.Fatal("iot: ", err)
	}
}

func run() error {
	broker := flag.String("mqtt", "mqtt://127.0.0.1:1883", "URL of the broker; with a password in $IOT_PASSWORD, each device logs in under its id")
	prefix := flag.String("prefix", "mcp/dev", "start of every topic")
	kind := flag.String("kind", "thermostat", "thermostat or lamp")
	id := flag.String("id", "", "id of a single device (default <kind>-1)")
	count := flag.Int("count", 1, "how many devices to simulate, named <kind>-<number>")
	interval := flag.Duration("interval", 5*time.Second, "how often a thermostat's temperature moves towards its target")
	flag.Parse()
	newFirmware := kinds[*kind]
	if newFirmware == nil || *count < 1 || *interval <= 0 || *id != "" && *count > 1 {
		return fmt.Errorf("-kind is thermostat or lamp, -count and -interval are positive, and -id is for a single device")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	devices := make([]*device, *count)
	for i := range devices {
		devices[i] = &device{
			id: fmt.Sprint(*kind, "-", i+1), prefix: *prefix, kind: *kind,
			labels: map[string]string{"room": rooms[i%len(rooms)]}, firmware: newFirmware(),
		}
	}
	if *id != "" {
		devices[0].id = *id
	}
	defer func() { _ = forEach(context.Background(), devices, (*device).disconnect) }()
	if err := forEach(ctx, devices, func(d *device) error { return d.connect(*broker, os.Getenv("IOT_PASSWORD")) }); err != nil {
		return err
	}
	log.Printf("connected: %d of the kind %s", *count, *kind)

	ticker := time.NewTicker(*interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			for _, d := range devices {
				d.tick()
			}
		}
	}
}

// forEach works on a few devices at a time, until one fails.
func forEach(ctx context.Context, devices []*device, work func(*device) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(64)
	for _, d := range devices {
		if ctx.Err() == nil {
			group.Go(func() error { return work(d) })
		}
	}
	return group.Wait()
}
