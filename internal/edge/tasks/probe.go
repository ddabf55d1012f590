package tasks

import (
	"context"
	"time"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/catalog"
	"github.com/weft-mcp/weft/protocol"
)

// Some services cannot start a call whenever they have room: a fleet's device may be asleep. A task asks such
// a service first. The answer may name a blocker, which many tasks can wait for, and be asked about at once.

const probeTimeout = 3 * time.Second

// mustWait is the error of a task that cannot start yet.
type mustWait struct{ blocker string }

func (mustWait) Error() string { return "the task must wait" }

// probe fails with mustWait unless the instance could start the task's call now. The record needs its body.
func (w *workers) probe(ctx context.Context, r *record, instance *catalog.Instance) error {
	if instance.Manifest == nil || !instance.Manifest.NeedsProbe {
		return nil
	}
	c, err := w.newCall(&r.Job, bus.MethodReady, r.Job.Caller.Introduce(r.request()))
	if err != nil {
		return mustWait{}
	}
	c.Route.Instance = instance.Instance
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	switch response, err := w.router.Forward(ctx, c); {
	case err != nil:
		return mustWait{}
	case response.Error == nil && !response.Is("ready"):
		return mustWait{response.Text("device")}
	}
	return nil
}

// cleared returns those of the blockers that no longer keep a call waiting. If the service
// cannot say, it returns them all, so that each task asks for itself.
func (w *workers) cleared(ctx context.Context, service string, blockers []string) []string {
	instance := w.anyWithRoom(service, anyone)
	if len(blockers) == 0 || instance == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	result, err := w.router.Ask(ctx, instance.Target, bus.MethodAwake, protocol.Object(nil).With("devices", protocol.Marshal(blockers)))
	if err != nil {
		return blockers
	}
	var cleared []string
	for blocker := range protocol.Elements(result.Get("devices")) {
		cleared = append(cleared, protocol.Text(blocker))
	}
	return cleared
}
