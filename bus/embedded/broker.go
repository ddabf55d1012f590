package embedded

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/weft-mcp/weft/internal/loopback"
	"github.com/weft-mcp/weft/protocol"
)

// bridgeUser is no valid device id.
const bridgeUser = ".bridge"

// BrokerOptions configure a Broker.
type BrokerOptions struct {
	// Listen is the address for MQTT clients. Port 0 picks a free one.
	Listen string
	// Data is the directory for retained messages.
	Data string
	// Prefix starts every topic that clients may use.
	Prefix string
	// Accounts returns who may connect just now. While it returns nil, anyone may.
	Accounts func() Accounts
	// AllowAnonymous permits a port beyond loopback that starts without accounts.
	AllowAnonymous bool
	Log            *slog.Logger
}

// Accounts returns the password of a device, if it has an account.
type Accounts func(id string) (password string, ok bool)

// Broker is an MQTT 3.1.1 broker for devices. It is a nats-server of its own, with
// no link to the bus, so that no rule can be wrong in a way that lets a device onto the fabric.
type Broker struct {
	*Server
	options        BrokerOptions
	address        string
	subjects       string // the prefix, as nats-server spells it
	bridgePassword string
	started        chan struct{}
}

// StartBroker runs a broker, and returns once it accepts devices.
func StartBroker(ctx context.Context, options BrokerOptions) (*Broker, error) {
	options.Prefix = strings.TrimSuffix(options.Prefix, "/")
	if err := protocol.CheckDevicePrefix(options.Prefix); err != nil {
		return nil, err
	}
	host, port, err := splitAddress(options.Listen)
	if err != nil {
		return nil, fmt.Errorf("the MQTT address %w", err)
	}
	if options.Accounts == nil {
		options.Accounts = func() Accounts { return nil }
	}
	if !loopback.Host(host) && options.Accounts() == nil && !options.AllowAnonymous {
		return nil, errors.New("the MQTT port would accept other machines without credentials; add auth.devices in --config, or pass --allow-anonymous")
	}
	b := &Broker{options: options, subjects: subjectOf(options.Prefix), bridgePassword: rand.Text(), started: make(chan struct{})}
	defer close(b.started)
	b.Server, err = run(ctx, "MQTT broker", &server.Options{
		DontListen: true, NoSigs: true, JetStream: true, StoreDir: options.Data,
		// A starting bridge gets every hello at once.
		MaxPending: 512 << 20, MaxPayload: 8 << 20, MaxSubs: 64, MaxConn: 1 << 17, CustomClientAuthentication: b,
		MQTT: server.MQTTOpts{Host: host, Port: port, AuthTimeout: 10},
	}, throttled(options.Log))
	if err != nil {
		return nil, err
	}
	state, err := b.nats.Varz(nil)
	if err != nil {
		b.Stop()
		return nil, err
	}
	if ip := net.ParseIP(host); host == "" || ip != nil && ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	b.address = net.JoinHostPort(host, strconv.Itoa(state.MQTT.Port))
	return b, nil
}

// subjectOf returns the subject that nats-server maps a topic with no empty level to.
func subjectOf(topic string) string { return strings.NewReplacer("/", ".", ".", "//").Replace(topic) }

// URL returns the address for devices on this machine.
func (b *Broker) URL() string { return "mqtt://" + b.address }

// BridgeURL is URL with the credentials that reach every device.
func (b *Broker) BridgeURL() string {
	return "mqtt://" + url.UserPassword(bridgeUser, b.bridgePassword).String() + "@" + b.address
}

// Check implements server.Authentication.
func (b *Broker) Check(client server.ClientAuthentication) bool {
	<-b.started
	if b.Server == nil {
		return false
	}
	login := client.GetOpts()
	// Beyond the prefix lie the subjects by which the broker manages its store.
	publish, subscribe := []string{b.subjects + ".>"}, []string{b.subjects + ".>", b.subjects}
	switch accounts := b.options.Accounts(); {
	case login.Username == bridgeUser:
		if !isEqual(login.Password, b.bridgePassword) {
			return false
		}
	case accounts != nil:
		password, ok := accounts(login.Username)
		if !isEqual(login.Password, password) || !ok || protocol.CheckDeviceID(login.Username) != nil || b.takesClientID(client, accounts) {
			return false
		}
		own := b.subjects + "." + subjectOf(login.Username) + "."
		publish, subscribe = []string{own + "hello", own + "out", own + "bye"}, []string{own + "in"}
	}
	client.RegisterUser(&server.User{Permissions: &server.Permissions{
		Publish: &server.SubjectPermission{Allow: publish}, Subscribe: &server.SubjectPermission{Allow: subscribe},
	}})
	return true
}

func isEqual(given, secret string) bool {
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(secret))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

// takesClientID reports whether a device uses another's id as its client id, which would disconnect that one.
func (b *Broker) takesClientID(client server.ClientAuthentication, accounts Accounts) bool {
	list, err := b.nats.Connz(&server.ConnzOptions{CID: client.GetID()})
	if err != nil || len(list.Conns) == 0 {
		return true
	}
	clientID := list.Conns[0].MQTTClient
	_, isAccount := accounts(clientID)
	return isAccount && clientID != client.GetOpts().Username
}

// Revoke disconnects the devices whose accounts are no longer what they were.
func (b *Broker) Revoke(before Accounts) {
	now := b.options.Accounts()
	list, err := b.nats.Connz(&server.ConnzOptions{Username: true, Limit: math.MaxInt32})
	if now == nil || err != nil { // Connz fails only for options that make no sense.
		return
	}
	for _, conn := range list.Conns {
		var old string
		if before != nil {
			old, _ = before(conn.AuthorizedUser)
		}
		if password, ok := now(conn.AuthorizedUser); conn.AuthorizedUser != bridgeUser && (!ok || password != old) {
			_ = b.nats.DisconnectClientByID(conn.Cid) // It fails for one that has left already.
		}
	}
}
