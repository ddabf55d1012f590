package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/internal/cli"
	"github.com/weft-mcp/weft/internal/embedded"
	"github.com/weft-mcp/weft/internal/host/mqtt"
	"github.com/weft-mcp/weft/internal/listen"
	"github.com/weft-mcp/weft/internal/policy"
)

type mqttFlags struct {
	MQTTListen    string `name:"mqtt-listen" group:"Devices" placeholder:"ADDR" help:"Accept MQTT devices here, such as 127.0.0.1:1883, and bridge them."`
	MQTTTLSCert   string `name:"mqtt-tls-cert" group:"Devices" placeholder:"FILE" help:"Certificate chain (PEM) for the MQTT port, which then requires TLS. A renewed one is used without a restart."`
	MQTTTLSKey    string `name:"mqtt-tls-key" group:"Devices" placeholder:"FILE" help:"Key (PEM) of that certificate."`
	MQTTPlaintext bool   `name:"mqtt-plaintext" group:"Devices" help:"Let devices on other machines send their passwords without TLS."`
	cli.Devices
}

// brokerTLS returns nil if the MQTT port has no TLS.
func (f *mqttFlags) brokerTLS(log *slog.Logger) (*tls.Config, error) {
	if (f.MQTTTLSCert == "") != (f.MQTTTLSKey == "") {
		return nil, errors.New("--mqtt-tls-cert and --mqtt-tls-key go together")
	}
	if f.MQTTTLSCert == "" {
		return nil, nil
	}
	config, err := listen.TLS(f.MQTTTLSCert, f.MQTTTLSKey, log)
	if err != nil {
		return nil, err
	}
	config.NextProtos = nil // With those of HTTP, a device that asks for "mqtt" would be refused.
	return config, nil
}

// acceptDevices starts the embedded broker and its bridge, if the flags ask for them. Stop lets their calls finish.
func (f *flags) acceptDevices(ctx context.Context, conn *bus.Conn, rules *policy.Live, log *slog.Logger) (stop func(), err error) {
	if f.MQTTListen == "" {
		return func() {}, nil
	}
	secure, err := f.brokerTLS(log)
	if err != nil {
		return nil, err
	}
	removeData, err := f.chooseData()
	if err != nil {
		return nil, fmt.Errorf("%w; choose a directory with --data", err)
	}
	first := rules.Current()
	broker, err := embedded.StartBroker(ctx, embedded.BrokerOptions{
		Listen: f.MQTTListen, Data: filepath.Join(f.Data, "mqtt"), Prefix: f.MQTTPrefix, Log: log,
		AllowAnonymous: f.AllowAnonymous, TLS: secure, AllowPlaintext: f.MQTTPlaintext, MaxConnections: f.connectionLimits().MQTT,
		Accounts: func() embedded.Accounts { return deviceAccounts(rules.Current()) },
	})
	if err != nil {
		removeData()
		return nil, fmt.Errorf("%w (see --mqtt-listen)", err)
	}
	broker.Store().OnChange(func(problem error) {
		if problem == nil {
			conn.StoreTrouble.Clear("mqtt")
		} else {
			conn.StoreTrouble.Set("mqtt", fmt.Errorf("the MQTT broker cannot use its disk (%w)", problem))
		}
	})
	running, end := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	stop = func() {
		end()
		group.Wait()
		broker.Stop()
		removeData()
	}

	options := mqtt.Options{URL: broker.BridgeURL(), TLS: broker.BridgeTLS(), Prefix: f.MQTTPrefix, NoMQTT5: true, Options: f.FleetOptions(f.Drain)}
	options.HasAccount = func(id string) bool {
		current := rules.Current()
		_, isListed := current.Device(id)
		return isListed || !current.GuardsDevices()
	}
	bridge, err := mqtt.New(options)
	if err != nil {
		stop()
		return nil, err
	}
	group.Go(func() {
		if err := bridge.Run(running, conn); err != nil {
			log.Error("cannot bridge the embedded broker", "cause", err)
		}
	})
	group.Go(func() { broker.DropStrangers(running) })
	group.Go(func() {
		rules.OnReload(running, first, func(before *policy.Policy) { broker.Revoke(deviceAccounts(before)) })
	})
	log.Info("accepting devices", "mqtt", broker.URL())
	return stop, nil
}

func deviceAccounts(rules *policy.Policy) embedded.Accounts {
	if !rules.GuardsDevices() {
		return nil
	}
	return func(id string) (string, bool) {
		device, ok := rules.Device(id)
		return device.Password, ok
	}
}
