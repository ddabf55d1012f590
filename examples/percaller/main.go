// Percaller is a service whose tools and resources depend on who asks. Each caller
// sees only the projects that it has opened, and its lists change while it is connected.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/weft-mcp/weft/worker"
)

var projects = []string{"apollo", "gemini"}

func toolName(project string) string    { return "status_" + project }
func resourceURI(project string) string { return "project://" + project }

// opening is a project that a user, or one session of a user, has opened.
type opening struct {
	worker.Caller
	project string
}

// desk keeps the openings in memory. A service with several instances would keep them in its database.
type desk struct {
	openings sync.Map
	notifier worker.Notifier
}

// hides reports whether a tool's name or a resource's URI belongs to a project that the caller has not opened.
func (d *desk) hides(caller worker.Caller, name string) bool {
	return slices.ContainsFunc(projects, func(project string) bool {
		_, bySession := d.openings.Load(opening{caller, project})
		_, byUser := d.openings.Load(opening{worker.Caller{User: caller.User}, project})
		return (name == toolName(project) || name == resourceURI(project)) && !bySession && !byUser
	})
}

// filter is the middleware that gives each caller its own lists. Edges refuse a tool that
// is not in the caller's list, but a server may have resources that it does not list.
func (d *desk) filter(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		caller := worker.CallerOf(req)
		switch params := req.GetParams().(type) {
		case *mcp.CallToolParamsRaw:
			if d.hides(caller, params.Name) {
				return nil, fmt.Errorf("unknown tool %q", params.Name)
			}
		case *mcp.ReadResourceParams:
			if d.hides(caller, params.URI) {
				return nil, mcp.ResourceNotFoundError(params.URI)
			}
		}
		result, err := next(ctx, method, req)
		switch list := result.(type) {
		case *mcp.ListToolsResult:
			list.Tools = slices.DeleteFunc(list.Tools, func(tool *mcp.Tool) bool { return d.hides(caller, tool.Name) })
		case *mcp.ListResourcesResult:
			list.Resources = slices.DeleteFunc(list.Resources, func(resource *mcp.Resource) bool { return d.hides(caller, resource.URI) })
		}
		return result, err
	}
}

type openInput struct {
	Project    string `json:"project" jsonschema:"apollo or gemini"`
	Everywhere bool   `json:"everywhere,omitempty" jsonschema:"open it for all clients of this user, not only for this session"`
}

func (d *desk) open(_ context.Context, req *mcp.CallToolRequest, in openInput) (*mcp.CallToolResult, any, error) {
	if !slices.Contains(projects, in.Project) {
		return nil, nil, fmt.Errorf("there is no project %q; use one of %v", in.Project, projects)
	}
	caller := worker.CallerOf(req)
	if in.Everywhere {
		caller.Session = ""
	}
	d.openings.Store(opening{caller, in.Project}, true)
	d.notifier.ToolsChanged(caller)
	d.notifier.ResourcesChanged(caller)
	return text(in.Project + " is open"), nil, nil
}

func text(content string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: content}}}
}

func addProject(server *mcp.Server, project string) {
	mcp.AddTool(server, &mcp.Tool{Name: toolName(project), Description: "Say how " + project + " is doing."},
		func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
			return text(project + " is on schedule"), nil, nil
		})
	server.AddResource(&mcp.Resource{Name: project, URI: resourceURI(project), MIMEType: "text/plain"},
		func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
			return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: "The plan of " + project}}}, nil
		})
}

func main() {
	natsURL := flag.String("nats", "", "URL of the bus (default $WEFT_NATS, or nats://127.0.0.1:4222)")
	flag.Parse()

	var d desk
	server := mcp.NewServer(&mcp.Implementation{Name: "projects", Version: "1.0.0"}, nil)
	server.AddReceivingMiddleware(d.filter)
	mcp.AddTool(server, &mcp.Tool{Name: "open", Description: "Open a project, which adds its tool and its plan."}, d.open)
	for _, project := range projects {
		addProject(server, project)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := worker.Run(ctx, server, &worker.Options{Service: "projects", URL: *natsURL, Notifier: &d.notifier})
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
