package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/tailscale/hujson"
)

// parseTOML returns the tree that the same settings have in JSON, with offsets into the TOML, so that one reader takes both.
func parseTOML(data []byte) (hujson.Value, error) {
	var document map[string]any
	if err := toml.Unmarshal(data, &document); err != nil {
		// What follows a colon may quote a value, which may be a secret.
		problem, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "toml: "), ": ")
		if strings.Contains(problem, "escape") {
			problem += `; put a Windows path into 'single quotes'`
		}
		if at, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := at.Position()
			problem = fmt.Sprintf("line %d, column %d: %s", line, column, problem)
		}
		return null, errors.New(problem)
	}
	return findKeys(data).tree(document), nil
}

// tomlKey is where a key first appears, which decoding forgets.
type tomlKey struct {
	offset int
	inner  map[string]*tomlKey
}

// findKeys takes a valid document. It does not look into a value, whose parts count as being where its key is.
func findKeys(data []byte) *tomlKey {
	var parser unstable.Parser
	parser.Reset(data)
	root := &tomlKey{inner: map[string]*tomlKey{}}
	table := root
	for parser.NextExpression() {
		if line := parser.Expression(); line.Kind == unstable.KeyValue {
			table.add(line.Key())
		} else {
			table = root.add(line.Key())
		}
	}
	return root
}

// add returns the last part of a dotted key.
func (k *tomlKey) add(parts unstable.Iterator) *tomlKey {
	for parts.Next() {
		name := string(parts.Node().Data)
		if k.inner[name] == nil {
			k.inner[name] = &tomlKey{int(parts.Node().Raw.Offset), map[string]*tomlKey{}}
		}
		k = k.inner[name]
	}
	return k
}

func (k *tomlKey) tree(decoded any) hujson.Value {
	value := hujson.Value{StartOffset: k.offset}
	switch decoded := decoded.(type) {
	case map[string]any:
		object := &hujson.Object{}
		for _, name := range slices.Sorted(maps.Keys(decoded)) {
			key := cmp.Or(k.inner[name], &tomlKey{offset: k.offset})
			object.Members = append(object.Members, hujson.ObjectMember{Name: key.tree(name), Value: key.tree(decoded[name])})
		}
		slices.SortStableFunc(object.Members, func(a, b hujson.ObjectMember) int { return a.Name.StartOffset - b.Name.StartOffset })
		value.Value = object
	case []any:
		array := &hujson.Array{}
		for _, element := range decoded {
			array.Elements = append(array.Elements, k.tree(element))
		}
		value.Value = array
	case bool:
		value.Value = hujson.Bool(decoded)
	case int64:
		value.Value = hujson.Int(decoded)
	case float64:
		value.Value = hujson.String(strconv.FormatFloat(decoded, 'f', -1, 64)) // JSON has no number for inf or nan.
	default:
		value.Value = hujson.String(fmt.Sprint(decoded))
	}
	return value
}
