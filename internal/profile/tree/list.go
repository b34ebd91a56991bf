package tree

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/dotenv"
)

// DecodeList parses a JSON list of objects. The tree has each object under its value of nameKey.
func DecodeList(data []byte, nameKey string) (Tree, error) {
	text := dotenv.Decode(data)
	if strings.TrimSpace(text) == "" {
		return Tree{}, nil
	}
	wrapped, err := JSON.Decode([]byte(`{"list": ` + text + "\n}"))
	if err != nil {
		return nil, err
	}
	items, isList := wrapped["list"].([]any)
	if !isList {
		return nil, errors.New("it is not a JSON list")
	}
	t := Tree{}
	for _, item := range items {
		object, _ := item.(Tree)
		name, hasName := object[nameKey].(string)
		if !hasName {
			return nil, errors.New("an item of its list has no " + nameKey)
		}
		t[name] = object
	}
	return t, nil
}

// EncodeList writes the values of a tree as a JSON list, in the order of their keys.
func EncodeList(t Tree) ([]byte, error) {
	items := []any{}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		items = append(items, t[name])
	}
	return json.MarshalIndent(items, "", "  ")
}
