//go:build interop && unix

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

// In a client scenario the suite is the remote server and its issuer, and Weft is the client. Every scenario gets
// the same treatment: an operator hosts the URL, signs in whenever Weft says so, and clients use all that is listed.

// clientScenarios returns those of a revision, and with "extension" those that belong to none.
func clientScenarios(t *testing.T, revisions ...string) (names []string) {
	listed, err := exec.CommandContext(t.Context(), "node", nodeModule(t, conformanceSuite), "list", "--client").Output()
	require.NoError(t, err)
	for _, line := range regexp.MustCompile(`(?m)^  - (\S+) \[(.*)\]$`).FindAllStringSubmatch(string(listed), -1) {
		if slices.ContainsFunc(revisions, func(revision string) bool { return strings.Contains(line[2], revision) }) {
			names = append(names, line[1])
		}
	}
	require.NotEmpty(t, names, "%s", listed)
	return names
}

func TestInteropConformanceAsAClient(t *testing.T) {
	page, err := os.ReadFile("../../docs/sign-in.md")
	require.NoError(t, err)
	_, excuses, _ := strings.Cut(string(page), "| Does not apply |")
	for suite, revision := range map[string]string{
		testbed.Legacy: testbed.Legacy, testbed.Modern: testbed.Modern, "2025-03-26": "2025-03-26", "extension": testbed.Legacy,
	} {
		for _, scenario := range clientScenarios(t, suite) {
			if suite == "extension" && strings.Contains(excuses, "`"+scenario+"`") {
				continue
			}
			t.Run(suite+"/"+scenario, func(t *testing.T) {
				// The suite skips a check of the handshake in the revision that has none.
				checks := slices.DeleteFunc(runClientScenario(t, scenario, revision, suite == "extension"), func(check conformanceCheck) bool {
					return check.Status == "SKIPPED" && revision == testbed.Modern && strings.Contains(check.ErrorMessage, "initialize")
				})
				assertPassed(t, scenario, checks)
			})
		}
	}
}

// scenarioContext is what a scenario tells its client beside the URL.
type scenarioContext struct {
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret"`
	ToolCalls    []*mcp.CallToolParams
}

// handOver is the suite's client. It tells the test its scenario, and ends when the test removes that file.
const handOver = `cd "$(dirname "$0")"
printf '%s\n%s' "$1" "${MCP_CONFORMANCE_CONTEXT:-null}" > new && mv new told
while [ -e told ]; do sleep 0.05; done`

func runClientScenario(t *testing.T, scenario, revision string, isExtension bool) []conformanceCheck {
	script, results := testbed.File(t, "client.sh", handOver), t.TempDir()
	suite := testbed.Start(t, exec.CommandContext(t.Context(), "node", nodeModule(t, conformanceSuite), "client", "--command", "sh "+script,
		"--scenario", scenario, "--spec-version", revision, "--force", "--timeout", "120000", "--output-dir", results))
	var told []byte
	toldFile := filepath.Join(filepath.Dir(script), "told")
	testbed.Eventually(t, "the scenario has started", func() bool {
		told, _ = os.ReadFile(toldFile)
		return told != nil
	})
	url, rest, _ := strings.Cut(string(told), "\n")
	var given scenarioContext
	require.NoError(t, json.Unmarshal([]byte(rest), &given))

	// A client that a revision's scenario names is for a person. Only an extension has client credentials, which Weft would try first.
	operate(t, url, given, given.ClientID != "" && !isExtension)
	require.NoError(t, os.Remove(toldFile))
	data, err := os.ReadFile(filepath.Join(suite.Await(`Results saved to (.*)\n`), "checks.json"))
	require.NoError(t, err)
	var checks []conformanceCheck
	require.NoError(t, json.Unmarshal(data, &checks))
	return checks
}

func operate(t *testing.T, url string, given scenarioContext, signsInFirst bool) {
	name := "s" + protocol.Digest([]byte(t.Name()))
	file := testbed.File(t, "mcp.json", serversJSON(t, args{name: args{"url": url, "roots": "client", "oauth": args{
		"client_id": given.ClientID, "client_secret": given.ClientSecret,
		"client_metadata_url": "https://conformance-test.local/client-metadata.json", // The suite expects this one, and nobody fetches it.
	}}}))
	login := func() bool {
		process := testbed.Run(t, testbed.WorkerProgram, "login", name, "--servers", file)
		if page := process.Await(`(?m)(^http\S+\n|cannot sign in)`); strings.HasPrefix(page, "http") {
			testbed.NewRaw(t, strings.TrimSpace(page)).Get("")
		}
		return process.ExitCode() == 0
	}
	if signsInFirst {
		require.True(t, login())
	}
	const mostLogins = 5 // More than the suite allows, so that it is Weft that must stop asking.
	for range mostLogins {
		e, _ := testbed.Standalone(t, "--servers", file)
		said := e.Await(`(msg=serving|level=(?:WARN|ERROR) .*service=` + name + `.*\n)`)
		if said == "msg=serving" {
			said = useAll(t, e.URL+"/services/"+name+"/mcp", given.ToolCalls)
		}
		e.Stop(testbed.Patience)
		if !strings.Contains(said, "run: worker login") || !login() {
			return
		}
	}
}

// useAll has a client of each era use each tool, prompt and resource, and returns their answers. The suite judges them.
func useAll(t *testing.T, url string, calls []*mcp.CallToolParams) string {
	var answers strings.Builder
	note := func(result any, err error) { fmt.Fprintf(&answers, "%s %v\n", protocol.Marshal(result), err) }
	for _, revision := range []string{testbed.Legacy, testbed.Modern} {
		options := answering("Ada")
		options.ElicitationHandler = acceptDefaults
		client, ctx := testbed.Connect(t, url, revision, options), testbed.Context(t)
		note(client.ListTools(ctx, nil))
		// Go-sdk leaves out a tool that it finds invalid, which here is Weft's job.
		tools := slices.Collect(protocol.Elements(testbed.NewRaw(t, url).As(revision).Request("1", "tools/list", "").Response().Result.Get("tools")))
		for _, call := range slices.Concat(sampleCalls(tools), calls) {
			note(client.CallTool(ctx, &mcp.CallToolParams{Name: call.Name, Arguments: call.Arguments}))
		}
		if prompts, err := client.ListPrompts(ctx, nil); err == nil {
			for _, prompt := range prompts.Prompts {
				note(client.GetPrompt(ctx, &mcp.GetPromptParams{Name: prompt.Name}))
			}
		}
		if resources, err := client.ListResources(ctx, nil); err == nil {
			for _, resource := range resources.Resources {
				note(client.ReadResource(ctx, &mcp.ReadResourceParams{URI: resource.URI}))
			}
		}
		assert.NoError(t, client.Close())
	}
	t.Logf("%.4000s", &answers)
	return answers.String()
}

// acceptDefaults leaves every field to its default, which go-sdk's client fills in.
func acceptDefaults(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
	return &mcp.ElicitResult{Action: "accept", Content: args{}}, nil
}

// sampleCalls gives each required argument a value of its type. An object is the first tool's schema, which shows how that has arrived.
func sampleCalls(tools [][]byte) (calls []*mcp.CallToolParams) {
	for _, tool := range tools {
		samples := args{
			"string": "text", "number": 2, "integer": 2, "boolean": true, "array": []int{},
			"object": json.RawMessage(protocol.Object(tools[0]).Get("inputSchema")),
		}
		schema, arguments := protocol.Object(tool).Object("inputSchema"), args{}
		for name := range protocol.Elements(schema.Get("required")) {
			arguments[protocol.Text(name)] = samples[schema.Object("properties").Object(protocol.Text(name)).Text("type")]
		}
		calls = append(calls, &mcp.CallToolParams{Name: protocol.Object(tool).Text("name"), Arguments: arguments})
	}
	return calls
}
