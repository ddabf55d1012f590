package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/proc"
	"github.com/weft-mcp/weft/test/testbed"
)

// dialMany opens connections that each send the same text, and then nothing.
func dialMany(t *testing.T, rawURL string, count int, text string) (conns []net.Conn) {
	address, err := url.Parse(rawURL)
	require.NoError(t, err)
	var senders sync.WaitGroup
	t.Cleanup(senders.Wait)
	for range count {
		conn, err := new(net.Dialer).DialContext(testbed.Context(t), "tcp", address.Host)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		senders.Go(func() { _, _ = io.WriteString(conn, text) }) // The edge may hang up first.
		conns = append(conns, conn)
	}
	return conns
}

func TestSilentConnectionsTakeNeitherTheStoresDescriptorsNorAPort(t *testing.T) {
	t.Parallel()
	cmd := testbed.Command(t, testbed.EdgeProgram, "--listen", "127.0.0.1:0", "--bus-listen", "127.0.0.1:0", "--mqtt-listen", "127.0.0.1:0", "--data", t.TempDir(),
		"--config", testbed.File(t, "weft.yaml", "auth: {keys: [{user: ann, key: a}], bus: [{user: fx, password: pw, services: [fx, late]}], devices: [{id: lamp, password: pw}]}"))
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -n 256 && exec "$@"`, "sh"}, cmd.Args...)
	e := testbed.Start(t, cmd)
	web, bus, broker := e.Await(proc.EdgeURL), e.Await(proc.BusURL), e.Await(proc.BrokerURL)
	e.Await("bridging devices")
	fabric := testbed.Join(t, strings.Replace(bus, "//", "//fx:pw@", 1))
	fabric.Fixture("fx", "--tasks", `{"echo":"optional"}`)

	dialMany(t, web, 300, "")
	assert.Equal(t, "hi", bearing(t, web+"/mcp", "a").As(testbed.Legacy).Call("fx__echo", `{"text":"hi"}`).Text())
	ann := testbed.NewTaskClient(t, web+"/mcp").With("Authorization", "Bearer a")
	assert.Equal(t, "stored", ann.TaskText(ann.StartTask("fx__echo", `{"text":"stored"}`)))
	assert.NotContains(t, e.Output(), "too many open files")

	dialMany(t, bus, 300, "")
	dialMany(t, broker, 300, "")
	fabric.Fixture("late")
	testbed.Eventually(t, "a device gets in", func() bool {
		_, err := testbed.ConnectMQTT(t, mqtt.NewClientOptions().AddBroker(broker).SetUsername("lamp").SetPassword("pw"))
		return err == nil
	})
}

func everyoneOf(issuer *testbed.Issuer) string {
	return fmt.Sprintf("auth: {oidc: {issuer: %q, audience: %q, groups: {'*': user}}}\nroles: {user: {allow: '*'}}", issuer.URL, testbed.Audience)
}

func TestUnfinishedHeadersKeepNoLargeTokenOut(t *testing.T) {
	t.Parallel()
	issuer := testbed.NewIssuer(t)
	g := newGuarded(t, everyoneOf(issuer))
	serveFixture(t, g.Fabric, "fx")
	base := g.edge("--memory", "128MiB").URL
	dialMany(t, base, 30, "POST /mcp HTTP/1.1\r\n"+strings.Repeat("A: "+strings.Repeat("b", 600)+"\r\n", 200))

	ann := bearing(t, base+"/mcp", issuer.Token(testbed.Claims{"sub": "ann", "padding": strings.Repeat("x", 40_000)}))
	assert.Equal(t, "fx", ann.As(testbed.Modern).Call("fx__name", "{}").Text())
	for n := range 300 {
		ann = ann.With(fmt.Sprint("X", n), "x")
	}
	assert.Equal(t, http.StatusRequestHeaderFieldsTooLarge, ann.Get("").Status)
}

func TestABurstOfHonestConnectionsGetsIn(t *testing.T) {
	t.Parallel()
	issuer := testbed.NewIssuer(t)
	e := newGuarded(t, everyoneOf(issuer)).edge("--memory", "128MiB")
	request := "GET /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer " + issuer.Token(testbed.Claims{"padding": strings.Repeat("x", 26_000)}) + "\r\n\r\n"
	// They all arrive at once, and are more than this edge takes strangers, or large headers, at a time.
	e.Signal(syscall.SIGSTOP)
	conns := dialMany(t, e.URL, 400, request)
	e.Signal(syscall.SIGCONT)
	for _, conn := range conns {
		require.NoError(t, conn.SetReadDeadline(time.Now().Add(testbed.Patience)))
		status, err := bufio.NewReader(conn).ReadString('\n')
		require.NoError(t, err)
		require.Contains(t, status, "405", "the token was accepted")
	}
}

func TestAConnectionWithNoTokenEndsWithItsResponse(t *testing.T) {
	t.Parallel()
	base := newGuarded(t, annAndBob("")).edge().URL
	via := &http.Client{Transport: &http.Transport{MaxConnsPerHost: 1}}
	defer via.CloseIdleConnections()
	closes := func(path, token string) bool {
		request, err := http.NewRequestWithContext(testbed.Context(t), http.MethodGet, base+path, nil)
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := via.Do(request)
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, response.Body)
		require.NoError(t, response.Body.Close())
		return response.Close
	}
	assert.True(t, closes("/healthz", ""))
	assert.True(t, closes("/mcp", "wrong"))
	assert.False(t, closes("/mcp", "a"))
	assert.False(t, closes("/mcp", "wrong"), "a proxy keeps a connection that has served a user")
}
