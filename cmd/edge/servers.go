package main

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/conf"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/cli"
	"github.com/weft-mcp/weft/internal/edge"
	"github.com/weft-mcp/weft/internal/edge/intercept/audit"
	"github.com/weft-mcp/weft/internal/host/sandbox"
	"github.com/weft-mcp/weft/internal/host/servers"
	"github.com/weft-mcp/weft/internal/policy"
)

// serversWait is how long the edge holds back its first clients, many of which list only once.
const serversWait = 2 * time.Second

type serversFlags struct {
	Servers   string        `placeholder:"FILE" help:"Also host every entry of this mcpServers file, and follow changes to it."`
	StartWait time.Duration `default:"5s" help:"How long a list waits for servers that are still starting."`
	cli.Sandboxes
	site *sandbox.Site
}

// openServers returns nil without --servers.
func (f *flags) openServers() (*servers.File, error) {
	if f.SandboxDir == "" && f.Data != "" {
		f.SandboxDir = filepath.Join(f.Data, "sandbox")
	}
	f.site = f.NewSite()
	if f.Servers == "" {
		return nil, nil
	}
	options := servers.Options{Drain: f.Drain, Site: f.site}
	if !f.Stdio {
		options.OwnURL = "http://" + f.Listen
	}
	return servers.Open(f.Servers, options)
}

// hostServers starts the file's servers, if there is one. Stop lets their calls finish, and must precede the end of the bus.
func (f *flags) hostServers(ctx context.Context, file *servers.File, conn *bus.Conn, e *edge.Edge, rules *policy.Live) (stop func()) {
	f.site.Protect(f.ownFiles()...) // A worker of the same account must hide them too.
	if file == nil {
		return func() {}
	}
	// Requests that the edge has taken in may still be on their way to a server when ctx ends.
	hosting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	if f.HasCredentials() || rules.Current().HasAuth() {
		file.SandboxByDefault()
	} else {
		group.Go(func() {
			if awaitAuth(hosting, rules) {
				file.SandboxByDefault()
			}
		})
	}
	group.Go(func() { _ = file.Serve(hosting, conn) }) // It logs what fails.

	patience, release := context.WithTimeout(ctx, serversWait)
	defer release()
	select {
	case <-file.Started():
		e.Catalog().AwaitStarting(patience)
	case <-patience.Done():
	}
	return func() {
		cancel()
		group.Wait()
	}
}

// awaitAuth reports whether an edit adds auth to the config before ctx ends.
func awaitAuth(ctx context.Context, rules *policy.Live) bool {
	for current := rules.Current(); !current.HasAuth(); current = rules.Current() {
		select {
		case <-ctx.Done():
			return false
		case <-current.Replaced():
		}
	}
	return true
}

// ownFiles returns what no sandboxed server may reach. By now the bus has chosen its --data.
func (f *flags) ownFiles() []string {
	files := append(f.SecretFiles(), f.Config, f.Data, f.BusConfig, f.TLSKey, f.MQTTTLSKey)
	if f.Audit != audit.Stdout {
		files = append(files, f.Audit)
	}
	if socket, ok := strings.CutPrefix(f.Listen, "unix:"); ok {
		files = append(files, socket)
	}
	if f.BusConfig != "" {
		settings, _ := conf.ParseFileWithChecks(f.BusConfig) // The bus has read it.
		files = append(files, busFiles("", settings)...)
	}
	return files
}

// busFileKeys are the settings of nats-server that name a store, a key or a log.
var busFileKeys = []string{"store_dir", "storedir", "store", "key_file", "credentials", "creds", "log_file", "logfile", "dir"}

// busFiles returns the files that a value in a nats-server configuration comes from, by an include, and those that it names.
func busFiles(key string, value any) (files []string) {
	switch value := value.(type) {
	case interface {
		Value() any
		SourceFile() string
	}:
		files = append(busFiles(key, value.Value()), value.SourceFile())
	case map[string]any:
		for key, member := range value {
			files = append(files, busFiles(key, member)...)
		}
	case []any:
		for _, element := range value {
			files = append(files, busFiles(key, element)...)
		}
	case string:
		if slices.Contains(busFileKeys, strings.ToLower(key)) {
			files = append(files, value)
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}
