package embedded

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/weft-mcp/weft/internal/loopback"
	"github.com/weft-mcp/weft/internal/throttle"
	"github.com/weft-mcp/weft/protocol"
)

const (
	// bridgeUser is no valid device id.
	bridgeUser = ".bridge"
	// loginSeconds is enough for a microcontroller's TLS handshake.
	loginSeconds = 10
)

// BrokerOptions configure a Broker.
type BrokerOptions struct {
	// Listen is the address for MQTT clients. Port 0 picks a free one.
	Listen string
	// Data is the directory for retained messages.
	Data string
	// MaxConnections bounds the devices, with the bridge. The default is 131,072.
	MaxConnections int
	// Prefix starts every topic that clients may use.
	Prefix string
	// Accounts returns who may connect just now. While it returns nil, anyone may.
	Accounts func() Accounts
	// AllowAnonymous permits a port beyond loopback that starts without accounts.
	AllowAnonymous bool
	// TLS, if set, is required of every client. It must have GetCertificate.
	TLS *tls.Config
	// AllowPlaintext permits a port beyond loopback that takes passwords without TLS.
	AllowPlaintext bool
	Log            *slog.Logger
}

// Broker is an MQTT 3.1.1 broker for devices. It is a nats-server of its own, with
// no link to the bus, so that no rule can be wrong in a way that lets a device onto the fabric.
type Broker struct {
	*Server
	options        BrokerOptions
	url            url.URL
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
	if err := options.checkExposure(host); err != nil {
		return nil, err
	}
	b := &Broker{options: options, subjects: subjectOf(options.Prefix), bridgePassword: rand.Text(), started: make(chan struct{})}
	defer close(b.started)
	// nats-server writes a line for every message that it refuses a device.
	log := throttle.Logger(options.Log, time.Minute, textKey)
	b.Server, err = run(ctx, "MQTT broker", &server.Options{
		DontListen: true, NoSigs: true, JetStream: true, StoreDir: options.Data,
		// A starting bridge gets every hello at once.
		MaxPending: 512 << 20, MaxPayload: 8 << 20, MaxSubs: 64, MaxConn: cmp.Or(options.MaxConnections, 1<<17), CustomClientAuthentication: b,
		MQTT: server.MQTTOpts{Host: host, Port: port, TLSConfig: options.TLS, TLSTimeout: loginSeconds, AuthTimeout: loginSeconds},
	}, log, nil)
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
	b.url = url.URL{Scheme: "mqtt", Host: net.JoinHostPort(host, strconv.Itoa(state.MQTT.Port))}
	if options.TLS != nil {
		b.url.Scheme = "mqtts"
	}
	return b, nil
}

func (o *BrokerOptions) checkExposure(host string) error {
	hasAccounts := o.Accounts() != nil
	switch {
	case loopback.Host(host):
	case !hasAccounts && !o.AllowAnonymous:
		return errors.New("the MQTT port would accept other machines without credentials; add auth.devices in --config, or pass --allow-anonymous")
	case hasAccounts && o.TLS == nil && !o.AllowPlaintext:
		return errors.New("devices would send their passwords over the network in clear; pass --mqtt-tls-cert and --mqtt-tls-key, or --mqtt-plaintext")
	}
	return nil
}

// subjectOf returns the subject that nats-server maps a topic with no empty level to.
func subjectOf(topic string) string { return strings.NewReplacer("/", ".", ".", "//").Replace(topic) }

// URL returns the address for devices on this machine.
func (b *Broker) URL() string { return b.url.String() }

// BridgeURL is URL with the credentials that reach every device.
func (b *Broker) BridgeURL() string {
	address := b.url
	address.User = url.UserPassword(bridgeUser, b.bridgePassword)
	return address.String()
}

// BridgeTLS goes with BridgeURL, and is nil without TLS. It trusts the broker's own
// certificate alone, whoever signed that and whichever names it has.
func (b *Broker) BridgeTLS() *tls.Config {
	if b.options.TLS == nil {
		return nil
	}
	return &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection is stricter.
		VerifyConnection: func(peer tls.ConnectionState) error {
			own, err := b.options.TLS.GetCertificate(&tls.ClientHelloInfo{})
			if err == nil && !bytes.Equal(peer.PeerCertificates[0].Raw, own.Certificate[0]) {
				return errors.New("the certificate is not the embedded broker's")
			}
			return err
		},
	}
}
