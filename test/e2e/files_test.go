//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/protocol"
	"github.com/weft-mcp/weft/test/testbed"
)

func TestCodexsFileIsHosted(t *testing.T) {
	t.Parallel()
	f, remote := testbed.NewFabric(t), serveHTTP(t, httpHandler(newHosted(t), nil)).URL
	file := testbed.File(t, "config.toml", fmt.Sprintf(`sandbox_mode = "read-only"

[mcp_servers.local]
command = %q
enabled_tools = ["echo", "exit", "name"]
disabled_tools = ["exit", "get_name"]

[mcp_servers.remote]
url = %q
bearer_token_env_var = "REMOTE_TOKEN"
enabled_tools = ["header"]
`, quirky(t, nil)["command"], remote))
	cmd := testbed.Command(t, testbed.WorkerProgram, "--nats", f.NATS, "--servers", file)
	cmd.Env = append(cmd.Env, "REMOTE_TOKEN=from-the-environment")
	w := testbed.Start(t, cmd)
	w.Await(`names tools that the server does not list.*service=local names=get_name\n`)
	w.Await(`(?s)msg=serving.*msg=serving`)
	client := testbed.Connect(t, f.Edge().URL+"/mcp", testbed.Modern, nil)
	assert.Equal(t, []string{"local__echo", "local__name", "remote__header"}, client.ToolNames())
	assert.Equal(t, "Bearer from-the-environment", client.Text("remote__header", args{"text": "Authorization"}))
}

func TestOpencodesFileFollowsItsToken(t *testing.T) {
	t.Parallel()
	file := testbed.File(t, "opencode.json", string(protocol.Marshal(args{"mcp": args{"a": args{
		"type": "remote", "url": serveHTTP(t, httpHandler(newHosted(t), nil)).URL, "headers": args{"X-Key": "{file:key}"},
	}}})))
	key := filepath.Join(filepath.Dir(file), "key")
	require.NoError(t, os.WriteFile(key, []byte("first\n"), 0o600))
	e, _ := testbed.Standalone(t, "--servers", file)
	client := clientOf(t, e, "a", testbed.Modern, nil)
	assert.Equal(t, "first", client.Text("header", args{"text": "X-Key"}))

	require.NoError(t, os.WriteFile(key, []byte("rotated\n"), 0o600))
	testbed.Eventually(t, "the new key is sent", func() bool { return testbed.TextOf(client.Call("header", args{"text": "X-Key"})) == "rotated" })
}
