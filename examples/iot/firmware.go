package main

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
)

var kinds = map[string]func() firmware{
	"thermostat": func() firmware { return &thermostat{celsius: 17 + rand.IntN(7), target: 20} },
	"lamp":       func() firmware { return &lamp{} },
}

type thermostat struct{ celsius, target int }

func (*thermostat) tools() string {
	return `[
		{"name": "read", "description": "Read the temperature and its target, in °C.",
		 "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}},
		{"name": "set_target", "description": "Set the temperature to keep, in °C.",
		 "inputSchema": {"type": "object", "required": ["celsius"], "properties": {"celsius": {"type": "integer", "minimum": 5, "maximum": 30}}}}
	]`
}

func (t *thermostat) call(tool string, arguments json.RawMessage) (object, error) {
	if tool == "set_target" {
		var in struct{ Celsius int }
		if json.Unmarshal(arguments, &in) != nil || in.Celsius < 5 || in.Celsius > 30 {
			return nil, errors.New(`"celsius" must be a whole number from 5 to 30`)
		}
		t.target = in.Celsius
	}
	return t.state(), nil
}

func (t *thermostat) state() object { return object{"celsius": t.celsius, "target": t.target} }

func (t *thermostat) tick() bool {
	step := min(max(t.target-t.celsius, -1), 1)
	t.celsius += step
	return step != 0
}

type lamp struct{ on, wasOn bool }

func (*lamp) tools() string {
	return `[
		{"name": "read", "description": "Say whether the lamp is on.", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}},
		{"name": "switch", "description": "Turn the lamp on or off.",
		 "inputSchema": {"type": "object", "required": ["on"], "properties": {"on": {"type": "boolean"}}}}
	]`
}

func (l *lamp) call(tool string, arguments json.RawMessage) (object, error) {
	if tool == "switch" {
		var in struct{ On *bool }
		if json.Unmarshal(arguments, &in) != nil || in.On == nil {
			return nil, errors.New(`"on" must be true or false`)
		}
		l.on = *in.On
	}
	return l.state(), nil
}

func (l *lamp) state() object { return object{"on": l.on} }

func (l *lamp) tick() bool {
	isChanged := l.on != l.wasOn
	l.wasOn = l.on
	return isChanged
}
