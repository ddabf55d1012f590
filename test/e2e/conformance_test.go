//go:build interop

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/weft-mcp/weft/test/testbed"
)

const (
	conformanceSuite  = "@modelcontextprotocol/conformance/dist/index.js"
	conformanceServer = "github.com/modelcontextprotocol/go-sdk/conformance/everything-server"
)

// nodeModule returns a path in the packages that "make interop" installs.
func nodeModule(t *testing.T, path string) string {
	absolute, err := filepath.Abs(filepath.Join("..", "..", "node_modules", path))
	require.NoError(t, err)
	require.FileExists(t, absolute, `run "make interop"`)
	return absolute
}

type conformanceCheck struct{ ID, Status, ErrorMessage string }

// runConformance returns each scenario's checks, and the scenarios that the revision scores.
func runConformance(t *testing.T, url, revision string) (checks map[string][]conformanceCheck, scored []string) {
	results := t.TempDir()
	suite := exec.CommandContext(t.Context(), "node", nodeModule(t, conformanceSuite),
		"server", "--url", url, "--requirements", revision, "--output-dir", results)
	// Its exit status ignores warnings, and counts scenarios that a caller may expect to fail.
	output, _ := suite.CombinedOutput()
	files, err := filepath.Glob(filepath.Join(results, "*", "checks.json"))
	require.NoError(t, err)
	require.NotEmpty(t, files, "%s", output)

	checks = map[string][]conformanceCheck{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		var found []conformanceCheck
		require.NoError(t, json.Unmarshal(data, &found))
		checks[regexp.MustCompile(`^server-(.*)-\d{4}-\d\d-\d\dT`).FindStringSubmatch(filepath.Base(filepath.Dir(file)))[1]] = found
	}
	data, err := os.ReadFile(nodeModule(t, "@modelcontextprotocol/conformance/requirements/"+revision+".yaml"))
	require.NoError(t, err)
	var requirements struct{ Server []string }
	require.NoError(t, yaml.Unmarshal(data, &requirements))
	return checks, requirements.Server
}

// assertPassed fails for a failure, a warning or a skipped check, and for a scenario that checked nothing.
func assertPassed(t *testing.T, scenario string, checks []conformanceCheck) {
	successes := 0
	for _, check := range checks {
		assert.Contains(t, []string{"SUCCESS", "INFO"}, check.Status, "%s: %s: %s", scenario, check.ID, check.ErrorMessage)
		if check.Status == "SUCCESS" {
			successes++
		}
	}
	assert.Positive(t, successes, scenario)
}

func TestInteropConformanceThroughTwoEdgesAndTwoWorkers(t *testing.T) {
	unscored := map[string][]string{
		testbed.Legacy: {"server-session-lifecycle", "json-schema-2020-12", "server-sse-polling"},
		testbed.Modern: {"json-schema-2020-12", "http-header-validation", "http-custom-header-server-validation"},
	}
	testbed.EachEra(t, func(t *testing.T, revision string) {
		f := testbed.NewFabric(t)
		for range 2 {
			f.Worker("--name", "everything", "--isolation", "shared", "--roots", "client", "--", testbed.Program(t, conformanceServer))
		}
		checks, scored := runConformance(t, testbed.RoundRobin(t, f.Edge(), f.Edge())+"/services/everything/mcp", revision)
		require.Len(t, scored, map[string]int{testbed.Legacy: 30, testbed.Modern: 37}[revision])
		for _, scenario := range append(scored, unscored[revision]...) {
			assertPassed(t, scenario, checks[scenario])
		}
	})
}
