package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
)

type object = map[string]any

// firmware is what makes a device a thermostat or a lamp.
type firmware interface {
	// tools returns MCP tool definitions, as a JSON array.
	tools() string
	// call runs a tool, and returns the device's state.
	call(tool string, arguments json.RawMessage) (object, error)
	state() object
	// tick lets time pass, and reports whether the state has changed.
	tick() bool
}

// stateURI is every device's one resource.
const stateURI = "state://now"

// device speaks Weft's MQTT dialect. It needs nothing from Weft, and no MCP library.
type device struct {
	id, prefix, kind string
	labels           map[string]string
	client           mqtt.Client

	mu           sync.Mutex
	firmware     firmware
	isSubscribed bool
}

func (d *device) topic(leaf string) string { return d.prefix + "/" + d.id + "/" + leaf }

func (d *device) connect(broker, password string) error {
	clientID := strings.ReplaceAll(d.id, ".", "~") // nats-server refuses a client id with a dot.
	options := mqtt.NewClientOptions().AddBroker(broker).SetClientID(clientID).SetWill(d.topic("bye"), "", 0, false).
		SetProtocolVersion(4).SetMaxReconnectInterval(5 * time.Second).SetOnConnectHandler(d.greet)
	if password != "" {
		options.SetUsername(d.id).SetPassword(password)
	}
	d.client = mqtt.NewClient(options)
	if token := d.client.Connect(); token.Wait() && token.Error() != nil {
		return fmt.Errorf("%s cannot connect: %w", d.id, token.Error())
	}
	return nil
}

// greet runs on every connection. It subscribes first, because a command may follow the hello at once.
func (d *device) greet(client mqtt.Client) {
	client.Subscribe(d.topic("in"), 0, d.receive).Wait()
	d.publish("hello", object{
		"kind": d.kind, "labels": d.labels, "tools": json.RawMessage(d.firmware.tools()),
		"resources": []object{{"uri": stateURI, "name": "state", "mimeType": "application/json"}},
	})
}

// disconnect says bye itself: a broker sends the will only for a connection that breaks.
func (d *device) disconnect() error {
	if d.client != nil {
		d.client.Publish(d.topic("bye"), 0, false, "").WaitTimeout(time.Second)
		d.client.Disconnect(100)
	}
	return nil
}

func (d *device) publish(leaf string, message object) {
	d.client.Publish(d.topic(leaf), 0, leaf == "hello", encode(message))
}

func encode(value object) string {
	text, _ := json.Marshal(value) // It fails only for types that no value here has.
	return string(text)
}

type request struct {
	ID     int32
	Method string
	Params struct {
		Name, URI string
		Arguments json.RawMessage
	}
}

func (d *device) receive(_ mqtt.Client, message mqtt.Message) {
	var r request
	if json.Unmarshal(message.Payload(), &r) != nil || r.ID == 0 {
		return // a notification
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	member, value := d.answer(&r)
	d.publish("out", object{"jsonrpc": "2.0", "id": r.ID, member: value})
}

// answer returns "result" or "error", and its value.
func (d *device) answer(r *request) (string, object) {
	switch r.Method {
	case "ping":
		return "result", object{}
	case "tools/call":
		state, err := d.firmware.call(r.Params.Name, r.Params.Arguments)
		if err != nil {
			return "result", object{"isError": true, "content": []object{{"type": "text", "text": err.Error()}}}
		}
		return "result", object{"structuredContent": state, "content": []object{{"type": "text", "text": encode(state)}}}
	case "resources/read", "resources/subscribe":
		if r.Params.URI != stateURI {
			return "error", object{"code": -32002, "message": "no such resource"}
		}
		if r.Method == "resources/subscribe" {
			d.isSubscribed = true
			return "result", object{}
		}
		return "result", object{"contents": []object{{"uri": stateURI, "mimeType": "application/json", "text": encode(d.firmware.state())}}}
	}
	return "error", object{"code": -32601, "message": "unknown method"}
}

func (d *device) tick() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.firmware.tick() && d.isSubscribed {
		d.publish("out", object{"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": object{"uri": stateURI}})
	}
}
