package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/weft-mcp/weft/bus"
	"github.com/weft-mcp/weft/bus/embedded"
	"github.com/weft-mcp/weft/host/mqtt"
	"github.com/weft-mcp/weft/internal/cli"
	"github.com/weft-mcp/weft/policy"
	"github.com/weft-mcp/weft/protocol"
)

type mqttFlags struct {
	MQTTListen string `name:"mqtt-listen" group:"Devices" placeholder:"ADDR" help:"Accept MQTT devices here, such as 127.0.0.1:1883, and bridge them."`
	cli.Devices
}

// acceptDevices starts the embedded broker and its bridge, if the flags ask for them. Stop lets their calls finish.
func (f *flags) acceptDevices(ctx context.Context, conn *bus.Conn, rules *policy.Live, log *slog.Logger) (stop func(), err error) {
	if f.MQTTListen == "" {
		return func() {}, nil
	}
	removeData, err := f.chooseData()
	if err != nil {
		return nil, fmt.Errorf("%w; choose a directory with --data", err)
	}
	first, data := rules.Current(), filepath.Join(f.Data, "mqtt")
	broker, err := embedded.StartBroker(ctx, embedded.BrokerOptions{
		Listen: f.MQTTListen, Data: data, Prefix: f.MQTTPrefix, AllowAnonymous: f.AllowAnonymous, Log: log,
		Accounts: func() embedded.Accounts { return deviceAccounts(rules.Current()) },
	})
	if err != nil {
		removeData()
		return nil, fmt.Errorf("%w (see --mqtt-listen)", err)
	}
	running, end := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	stop = func() {
		end()
		group.Wait()
		broker.Stop()
		removeData()
	}

	options := mqtt.Options{URL: broker.BridgeURL(), Prefix: f.MQTTPrefix, SkipEMQX: true, Options: f.FleetOptions(f.Drain)}
	options.Broker = brokerName(data)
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
	group.Go(func() {
		for before := first; ; {
			select {
			case <-running.Done():
				return
			case <-before.Replaced():
				next := rules.Current()
				broker.Revoke(deviceAccounts(before))
				before = next
			}
		}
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

// brokerName tells this broker from those of other edges, and outlasts a restart.
func brokerName(data string) string {
	host, _ := os.Hostname() // The directory alone will do on one machine.
	directory, _ := filepath.Abs(data)
	return protocol.Digest([]byte(host + " " + directory))
}
