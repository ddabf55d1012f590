package main

import (
	"github.com/weft-mcp/weft/admin"
	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/console"
	"github.com/weft-mcp/weft/edge"
)

type adminFlags struct {
	Admin bool `default:"true" negatable:"" help:"Serve the admin API, the console and the manager tools, and report to those of other edges."`
}

// openAdmin adds the manager tools to the edge's options, and the admin API and the console to its port. Start must precede the first client.
func (f *flags) openAdmin(door door, options *edge.Options) (start func(*edge.Edge, *bus.Conn) (stop func(), err error)) {
	if !f.Admin {
		return func(*edge.Edge, *bus.Conn) (func(), error) { return func() {}, nil }
	}
	a, address := admin.New(options), "stdio"
	if p, ok := door.(*port); ok {
		a.Mount(p.server)
		console.Mount(p.server)
		address = p.listener.Addr().String()
	}
	return func(e *edge.Edge, conn *bus.Conn) (func(), error) { return a.Start(e, conn, address, f.NATS == "") }
}
