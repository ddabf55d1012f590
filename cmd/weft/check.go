package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/weft-mcp/weft/internal/host/sandbox"
	"github.com/weft-mcp/weft/internal/host/servers/config"
	"github.com/weft-mcp/weft/internal/policy"
	"github.com/weft-mcp/weft/internal/terminal"
)

type check struct {
	File string `arg:"" help:"The file of an edge's --config, or of --servers."`
}

func (*check) Help() string {
	return examples("It reads the file as an edge or a worker would, with the variables of this shell, and starts nothing.",
		"weft check weft.yaml", "weft check mcp.json")
}

// verdict is what check finds.
type verdict struct {
	Kind     string   `json:"kind"`
	Summary  string   `json:"summary,omitempty"`
	Problems []string `json:"problems,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// configKey is a section of a config, at the start of a line or of the file's one object.
var configKey = regexp.MustCompile(`(?m)^(auth|roles|views|limits)\s*:|\A\s*\{\s*"(auth|roles|views|limits)"`)

func (c *check) Run(out *output) error {
	content, err := os.ReadFile(c.File)
	if err != nil {
		return err
	}
	var found verdict
	if extension := strings.ToLower(filepath.Ext(c.File)); extension == ".yaml" || extension == ".yml" || configKey.Match(content) {
		found = checkConfig(c.File)
	} else {
		found = checkServers(c.File)
	}
	out.show(found, func() {
		if found.Problems == nil {
			out.print(terminal.Line(fmt.Sprintf("%s is a valid %s: %s.", c.File, found.Kind, found.Summary)))
		}
	})
	for _, warning := range found.Warnings {
		note("warning: %s", warning)
	}
	for _, problem := range found.Problems {
		note("%s", problem)
	}
	if found.Problems != nil {
		return fmt.Errorf("%s is not a valid %s", c.File, found.Kind)
	}
	return nil
}

func checkConfig(path string) verdict {
	rules, err := policy.Open(path)
	if err != nil {
		return verdict{Kind: "config", Problems: []string{err.Error()}}
	}
	auth := "no authentication"
	if rules.Current().RequiresAuth() {
		auth = "clients need a token"
	}
	return verdict{Kind: "config", Summary: fmt.Sprintf("%s; views: %d; device accounts: %d", auth, len(rules.Current().Views()), len(rules.Current().Devices()))}
}

func checkServers(path string) verdict {
	found := verdict{Kind: "servers file"}
	items, err := config.Load(path)
	if err != nil {
		found.Problems = []string{err.Error()}
	}
	var services []string
	for _, item := range items {
		if item.Err != nil {
			found.Problems = append(found.Problems, item.Err.Error())
			continue
		}
		services = append(services, item.Service)
		if item.Entry.Command == "" || item.Entry.Sandbox.Mode != config.SandboxAuto {
			continue
		}
		if err := sandbox.CheckGrants(item.Entry.SandboxSpec(), append(item.Files, path)...); err != nil {
			found.Warnings = append(found.Warnings, fmt.Sprintf("server %q is refused where the sandbox is the default, as with auth: %v", item.Key, err))
		}
	}
	found.Summary = "it hosts " + cmp.Or(strings.Join(services, ", "), "nothing")
	return found
}
