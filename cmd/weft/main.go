// Weft is the command line for those who run a Weft fabric.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/weft-mcp/weft/internal/version"
)

// commands has a field for each subcommand, whose Run may take a context.Context.
type commands struct {
	Permissions permissions `cmd:"" help:"Print the NATS permissions that confine a user to some services."`

	Version kong.VersionFlag `env:"-" help:"Print the version."`
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintf(os.Stderr, "weft: %v\n", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return kong.Parse(&commands{}, kong.Name("weft"), kong.Description("Tools for those who run a Weft fabric."), kong.DefaultEnvars("WEFT"),
		kong.Vars{"version": "weft " + version.String()}, kong.BindTo(ctx, (*context.Context)(nil))).Run()
}
