package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft-mcp/weft/internal/testbed"
)

// socketPath is short, which a path in t.TempDir may not be.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "weft-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "edge.sock")
}

// failedEdge returns the output of an edge that must refuse to start.
func failedEdge(t *testing.T, flags ...string) string {
	p := testbed.Run(t, testbed.EdgeProgram, flags...)
	testbed.Receive(t, p.Exited())
	assert.Equal(t, 1, p.ExitCode())
	return p.Output()
}

func TestUnixSocketIsItsOwnersAndOutlivesNoEdge(t *testing.T) {
	t.Parallel()
	f, path := testbed.NewFabric(t), socketPath(t)
	serveFixture(t, f, "fx")
	flags := []string{"--nats", f.NATS, "--listen", "unix:" + path}

	require.NoError(t, os.WriteFile(path, []byte("notes"), 0o600))
	assert.Contains(t, failedEdge(t, flags...), "is not a socket")
	require.NoError(t, os.Remove(path), "the file must still be there")

	first := f.Edge(flags...)
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o600), info.Mode().Perm())
	assert.Contains(t, failedEdge(t, flags...), "another process listens")

	first.Kill()
	second := f.Edge(flags...)
	c := testbed.ConnectOver(t, testbed.WebSocket{URL: second.URL + "/ws", HTTPClient: testbed.OverUnix(t, path)}, testbed.Legacy, nil)
	assert.Equal(t, "fx", c.Text("fx__name", nil))
	assert.Zero(t, second.Stop(testbed.Patience))
	assert.NoFileExists(t, path)

	assert.Contains(t, failedEdge(t, "--listen", "unix:"+path+strings.Repeat("x", 100)), "at most 103 bytes")
}

// keyPair is a self-signed certificate for 127.0.0.1, in files.
type keyPair struct {
	cert, key string
	parsed    *x509.Certificate
}

func newKeyPair(t *testing.T) keyPair {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	parsed, err := x509.ParseCertificate(certDER)
	require.NoError(t, err)
	file := func(kind string, der []byte) string {
		return testbed.File(t, "tls.pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return keyPair{file("CERTIFICATE", certDER), file("PRIVATE KEY", keyDER), parsed}
}

func (p keyPair) flags() []string { return []string{"--tls-cert", p.cert, "--tls-key", p.key} }

// client trusts this certificate alone.
func (p keyPair) client(t *testing.T) *http.Client {
	roots := x509.NewCertPool()
	roots.AddCert(p.parsed)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func TestTLSSpeaksHTTP2AndTakesARenewedCertificate(t *testing.T) {
	t.Parallel()
	f, old, renewed := testbed.NewFabric(t), newKeyPair(t), newKeyPair(t)
	serveFixture(t, f, "fx")
	assert.Contains(t, failedEdge(t, "--tls-cert", old.cert), "go together")
	assert.Contains(t, failedEdge(t, "--tls-cert", old.cert, "--tls-key", renewed.key), "does not match")

	e := f.Edge(old.flags()...)
	serves := func(pair keyPair) bool {
		httpClient := pair.client(t)
		defer httpClient.CloseIdleConnections()
		response, err := httpClient.Get(e.URL + "/readyz")
		return err == nil && response.Body.Close() == nil && assert.Equal(t, 2, response.ProtoMajor)
	}
	connected := []*testbed.Client{
		testbed.ConnectOver(t, &mcp.SSEClientTransport{Endpoint: e.URL + "/sse", HTTPClient: old.client(t)}, testbed.Legacy, nil),
		testbed.ConnectOver(t, testbed.WebSocket{URL: e.URL + "/ws", HTTPClient: old.client(t)}, testbed.Legacy, nil),
	}

	require.NoError(t, os.Rename(renewed.cert, old.cert))
	testbed.Eventually(t, "the edge sees half a renewal", func() bool {
		require.True(t, serves(old))
		return strings.Contains(e.Output(), "keeping the previous certificate")
	})
	require.NoError(t, os.Rename(renewed.key, old.key))
	testbed.Eventually(t, "the new certificate is served", func() bool { return serves(renewed) })
	for _, c := range connected {
		assert.Equal(t, "fx", c.Text("fx__name", nil))
	}
}
