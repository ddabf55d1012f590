package config

import (
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// These functions walk the tree of a file. A value of another type than they expect counts as empty.

var null = hujson.Value{Value: hujson.Literal("null")}

func isNull(value hujson.Value) bool { return value.Value.Kind() == 'n' }

func isObject(value hujson.Value) bool { return value.Value.Kind() == '{' }

func membersOf(value hujson.Value) []hujson.ObjectMember {
	if object, ok := value.Value.(*hujson.Object); ok {
		return object.Members
	}
	return nil
}

func keyOf(member hujson.ObjectMember) string { return stringOf(member.Name) }

// valueAt returns null if there is none. Of two members with one key it takes the last, as clients do.
func valueAt(value hujson.Value, path ...string) hujson.Value {
	for _, key := range path {
		members := membersOf(value)
		value = null
		for _, member := range members {
			if keyOf(member) == key {
				value = member.Value
			}
		}
	}
	return value
}

// elementsOf takes a lone value for a list of one.
func elementsOf(value hujson.Value) []hujson.Value {
	if array, ok := value.Value.(*hujson.Array); ok {
		return array.Elements
	}
	return []hujson.Value{value}
}

// stringOf returns a string, or a number or truth value as it is written.
func stringOf(value hujson.Value) string {
	if literal, ok := value.Value.(hujson.Literal); ok && !isNull(value) {
		return literal.String()
	}
	return ""
}

// written is stringOf in lower case.
func written(value hujson.Value) string { return strings.ToLower(stringOf(value)) }

// isEmpty reports whether a value is null, "", {}, or a list of nothing else.
func isEmpty(value hujson.Value) bool {
	return !slices.ContainsFunc(elementsOf(value), func(element hujson.Value) bool { return stringOf(element) != "" || membersOf(element) != nil })
}
