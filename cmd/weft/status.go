package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weft-mcp/weft/internal/edge/admin/api"
	"github.com/weft-mcp/weft/internal/terminal"
)

type status struct{}

func (status) Help() string {
	return examples("Calls, errors and latencies are those of the last minute, at all edges. It exits with 1 if a service is down\n"+
		"or an edit of its entry has failed, if an edge's rules have failed to load or differ from the others',\n"+
		"or if the store cannot write or was damaged.",
		"weft status", "weft status --url https://mcp.example.com --json")
}

func (status) Run(ctx context.Context, e *edge, out *output) error {
	var fabric api.Status
	if err := e.get(ctx, "status", nil, &fabric); err != nil {
		return err
	}
	out.show(fabric, func() {
		tables := []string{edgeTable(fabric.Edges)}
		for _, table := range []string{serviceTable(fabric.Services), instanceTable(fabric.Services), fleetTable(fabric.Services), faultTable(fabric.Services)} {
			if table != "" {
				tables = append(tables, table)
			}
		}
		out.print(strings.Join(tables, "\n"))
		if len(fabric.Services) == 0 {
			out.print("\nThere are no services yet. Add one with: worker --name NAME -- COMMAND ARGS...")
		}
	})
	return troubleOf(fabric)
}

// troubleOf names what an operator must act on. An edge is degraded by its rules or its store.
func troubleOf(fabric api.Status) error {
	var down, unapplied, troubles []string
	for _, service := range fabric.Services {
		if service.State == api.Down {
			down = append(down, service.Name)
		}
		if slices.ContainsFunc(service.Instances, func(in api.Instance) bool { return in.Unapplied != "" }) {
			unapplied = append(unapplied, service.Name)
		}
	}
	if down != nil {
		troubles = append(troubles, "down: "+strings.Join(down, ", "))
	}
	if unapplied != nil {
		troubles = append(troubles, "an edit has not taken effect: "+strings.Join(unapplied, ", "))
	}
	for _, e := range fabric.Edges {
		switch {
		case e.ID == fabric.Edge && e.State == api.Down:
			return exitError{exitUnreachable, fmt.Errorf("this edge is not ready, so its view of the fabric may be stale: %s", e.Why)}
		case e.State == api.Degraded && e.Address == "":
			troubles = append(troubles, fmt.Sprintf("the edge %s: %s", e.Process, e.Why))
		case e.State == api.Degraded:
			troubles = append(troubles, fmt.Sprintf("the edge %s at %s: %s", e.Process, e.Address, e.Why))
		}
	}
	if troubles == nil {
		return nil
	}
	return errors.New(strings.Join(troubles, "; "))
}

func edgeTable(edges []api.Edge) string {
	table := terminal.NewTable("EDGE", "STATE", "ADDRESS", "VERSION", "AGE", "BUS", "WHY")
	for _, e := range edges {
		bus := terminal.Short(e.Bus.Server, 20)
		if e.Bus.Embedded {
			bus = "embedded"
		}
		table.Add(e.Process, e.State, e.Address, terminal.Short(e.Version, 16), time.Since(e.Started).Round(time.Second), bus, e.Why)
	}
	return table.String()
}

func serviceTable(services []api.Service) string {
	table := terminal.NewTable("SERVICE", "STATE", "TOOLS", "CALLS", "ERRORS", "P50", "P99", "WHY")
	for _, s := range services {
		p50, p99 := "-", "-"
		if s.Traffic.Calls > 0 {
			p50, p99 = duration(s.Traffic.P50), duration(s.Traffic.P99)
		}
		table.Add(s.Name, s.State, s.Tools, s.Traffic.Calls, s.Traffic.Errors, p50, p99, terminal.Short(s.Why, 160))
	}
	return table.String()
}

func instanceTable(services []api.Service) string {
	table := terminal.NewTable("INSTANCE OF", "STATE", "WORKER", "PROCESSES", "EVICTED", "WHY")
	for _, s := range services {
		for _, in := range s.Instances {
			processes, evicted := "-", "-"
			if p := in.Processes; p.Max > 0 {
				processes, evicted = fmt.Sprintf("%d/%d", p.Open, p.Max), strconv.Itoa(p.Evicted)
			}
			table.Add(s.Name, in.State, cmp.Or(in.Process, in.ID), processes, evicted, in.Why)
		}
	}
	return table.String()
}

func faultTable(services []api.Service) string {
	table := terminal.NewTable("LISTS OF", "FAULT")
	for _, s := range services {
		for _, fault := range s.Faults {
			table.Add(s.Name, fault)
		}
	}
	return table.String()
}

func fleetTable(services []api.Service) string {
	fleets, offline := terminal.NewTable("DEVICES", "ONLINE", "OFFLINE", "WHY"), terminal.NewTable("OFFLINE DEVICE", "KIND", "LAST SEEN", "WHY")
	var more string
	for _, s := range services {
		if fleet := s.Devices; fleet != nil {
			fleets.Add(s.Name, fleet.Online, fleet.Offline, fleet.Problem)
			for _, d := range fleet.Devices {
				offline.Add(d.ID, s.Name, ago(d.LastSeen), d.Why)
			}
			if len(fleet.Devices) < fleet.Offline {
				more = "See the rest with: weft devices --state offline\n"
			}
		}
	}
	if offline.String() == "" {
		return fleets.String()
	}
	return fleets.String() + "\n" + offline.String() + more
}
