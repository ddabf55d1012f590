// Package cli holds what Weft's programs share: flags, logging and signals.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/weft-mcp/weft/internal/heap"
	"github.com/weft-mcp/weft/internal/memory"
	"github.com/weft-mcp/weft/internal/version"
)

// Common are the flags of every program.
type Common struct {
	Memory    memory.Size      `placeholder:"SIZE" help:"Memory for this program and the servers that it hosts, such as 512MiB. Its budgets follow from that. The default is the limit of its container, or else the memory of the machine."`
	LogLevel  slog.Level       `default:"info" placeholder:"LEVEL" help:"Least severe level to log: debug, info, warn or error."`
	LogFormat string           `default:"text" enum:"text,json" help:"Format of the log on standard error: text or json."`
	Version   kong.VersionFlag `env:"-" help:"Print the version."`
}

// Logger returns the log that the flags ask for.
func (c *Common) Logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

// AfterApply runs when the flags have been parsed.
func (c *Common) AfterApply() error {
	memory.Set(c.Memory)
	return nil
}

// Program is a struct of flags that embeds Common.
type Program interface {
	// Serve runs until ctx ends, and then stops gracefully.
	Serve(ctx context.Context, log *slog.Logger) error
	Logger() *slog.Logger
}

// Main parses the flags, each of which is also WEFT_<FLAG> in the environment,
// runs the program until a signal, and returns the exit status. A second signal kills it.
func Main(name, description string, program Program) int {
	hideSecretArguments()
	kong.Parse(program, kong.Name(name), kong.Description(description), kong.DefaultEnvars("WEFT"),
		kong.Vars{"version": name + " " + version.String()})
	log := program.Logger()
	slog.SetDefault(log)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	heap.Limit(memory.Limit())
	var background sync.WaitGroup
	background.Go(func() { heap.HoldFloor(ctx) })
	err := program.Serve(ctx, log)
	interrupted := ctx.Err() != nil
	stop()
	background.Wait()
	if err != nil && (!interrupted || !errors.Is(err, context.Canceled)) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		return 1
	}
	return 0
}
