package testbed

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

// NATSProgram is nats-server, in the version that Weft embeds.
const NATSProgram = "github.com/nats-io/nats-server/v2"

// Node is a nats-server process that can come back with the same address and store.
type Node struct {
	*Process
	Address string
	Store   string

	config, monitor string
	routes          map[int]*Link // that it dials, by the other node's place in the cluster
}

// NewNode starts a server with JetStream. Settings, which may be empty, are more lines of its configuration.
func NewNode(t testing.TB, settings string) *Node {
	t.Helper()
	return newNode(t, t.TempDir(), settings)
}

func newNode(t testing.TB, store, settings string) *Node {
	t.Helper()
	n := &Node{Address: Address(t), Store: store, monitor: Address(t)}
	n.config = File(t, "nats.conf", fmt.Sprintf("listen: %s\nhttp: %s\nstore_dir: %q\njetstream {}\n%s", n.Address, n.monitor, n.Store, settings))
	n.Start(t)
	return n
}

// Start runs the server, which must not be running, and waits until it takes clients.
func (n *Node) Start(t testing.TB) {
	t.Helper()
	n.Process = Run(t, NATSProgram, "--config", n.config)
	n.Await("Server is ready")
}

// URL returns the server's URL for clients.
func (n *Node) URL() string { return "nats://" + n.Address }

// IsHealthy reports whether the server runs, and its streams are current and have leaders.
func (n *Node) IsHealthy() bool {
	response, err := http.Get("http://" + n.monitor + "/healthz")
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Cluster is three servers, named n0, n1 and n2. They do not tell clients of each other.
type Cluster []*Node

// NewCluster starts a cluster whose routes can be cut one by one.
func NewCluster(t testing.TB) Cluster {
	t.Helper()
	return NewClusterIn(t, [3]string{t.TempDir(), t.TempDir(), t.TempDir()})
}

// NewClusterIn is NewCluster with the stores in those directories.
//
// A node dials each other through a link, which carries the route's whole pool of connections. It would also dial
// the address that a third node gossips, and so get around the link. So all advertise one that leads nowhere.
func NewClusterIn(t testing.TB, stores [3]string) Cluster {
	t.Helper()
	addresses := []string{Address(t), Address(t), Address(t)}
	nowhere := newLink(t, addresses[0])
	nowhere.Sever(t)
	var cluster Cluster
	for i, own := range addresses {
		routes, urls := map[int]*Link{}, []string{"nats://" + own}
		for j, other := range addresses {
			if j != i {
				routes[j] = newLink(t, other)
				urls = append(urls, routes[j].URL)
			}
		}
		node := newNode(t, stores[i], fmt.Sprintf("server_name: n%d\ncluster {name: test, listen: %q, advertise: %q, no_advertise: true, routes: [\"%s\"]}",
			i, own, strings.TrimPrefix(nowhere.URL, "nats://"), strings.Join(urls, `", "`)))
		node.routes = routes
		cluster = append(cluster, node)
	}
	for _, node := range cluster {
		Eventually(t, "a nats-server is healthy", node.IsHealthy)
	}
	return cluster
}

// CutRoute makes all traffic between two nodes vanish. They take a minute to notice.
func (c Cluster) CutRoute(a, b int) {
	c[a].routes[b].Cut()
	c[b].routes[a].Cut()
}

// SeverRoute is CutRoute, but both nodes know at once.
func (c Cluster) SeverRoute(t testing.TB, a, b int) {
	c[a].routes[b].Sever(t)
	c[b].routes[a].Sever(t)
}

// HealRoute lets two nodes connect again.
func (c Cluster) HealRoute(t testing.TB, a, b int) {
	c[a].routes[b].Heal(t)
	c[b].routes[a].Heal(t)
}

// URL returns the URLs of all the servers.
func (c Cluster) URL() string { return c[0].URL() + "," + c[1].URL() + "," + c[2].URL() }

// Fill makes every stream refuse all writes, as a store does that has reached its limit, until makeRoom.
func (n *Node) Fill(t testing.TB) (makeRoom func()) {
	t.Helper()
	limit := func(size int32) {
		nc, err := nats.Connect(n.URL())
		require.NoError(t, err)
		defer nc.Close()
		js, err := jetstream.New(nc)
		require.NoError(t, err)
		streams := js.ListStreams(Context(t))
		for info := range streams.Info() {
			info.Config.MaxMsgSize = size
			_, err := js.UpdateStream(Context(t), info.Config)
			require.NoError(t, err)
		}
		require.NoError(t, streams.Err())
	}
	limit(1)
	return func() { limit(-1) }
}
