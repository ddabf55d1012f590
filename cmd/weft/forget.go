package main

import (
	"context"
	"net/http"

	"github.com/weft-mcp/weft/protocol"
)

type forget struct {
	Service string `arg:"" help:"The service."`
}

func (*forget) Help() string {
	return examples("A service with no worker otherwise stays listed for 10 minutes. It comes back with its next worker.", "weft forget billing")
}

func (f *forget) Run(ctx context.Context, e *edge, out *output) error {
	var done protocol.Object
	if err := e.admin(ctx, http.MethodPost, servicePath(f.Service, "forget"), &done); err != nil {
		return err
	}
	out.show(done, func() { out.print("Forgot " + f.Service + ".") })
	return nil
}
