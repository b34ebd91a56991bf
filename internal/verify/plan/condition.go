package plan

import (
	"cmp"
	"encoding/json"
	"net/url"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// valueFor returns one for which a condition holds. It is false where leaving the key out does that.
func valueFor(condition *yaml.Node) (string, bool) {
	switch condition.Kind {
	case yaml.ScalarNode:
		return fill(condition.Value), true
	case yaml.SequenceNode:
		return valueFor(condition.Content[0])
	}
	if is := member(condition, "is"); is.Kind != 0 {
		return valueFor(is)
	}
	bound := cmp.Or(member(condition, "min").Value, member(condition, "max").Value)
	return bound, bound != ""
}

func queryOf(conditions *yaml.Node) string {
	query := url.Values{}
	for key, condition := range members(conditions) {
		if value, ok := valueFor(condition); ok {
			query.Set(fill(key), value)
		}
	}
	if len(query) == 0 {
		return ""
	}
	return "?" + query.Encode()
}

func headersOf(conditions *yaml.Node) (lines []string) {
	for name, condition := range members(conditions) {
		if value, ok := valueFor(condition); ok {
			lines = append(lines, name+": "+value)
		}
	}
	return lines
}

// A tree is a JSON value in the making: a leaf, an object, or a list of one.
type tree struct {
	leaf    json.RawMessage
	members map[string]*tree
}

func (t *tree) MarshalJSON() ([]byte, error) {
	switch only := t.members["0"]; {
	case t.leaf != nil:
		return t.leaf, nil
	case only != nil:
		return json.Marshal([]*tree{only})
	}
	return json.Marshal(t.members)
}

func newTree() *tree { return &tree{members: map[string]*tree{}} }

// jsonOf is empty if there are no conditions.
func jsonOf(conditions *yaml.Node) string {
	if conditions.Kind == 0 {
		return ""
	}
	root := newTree()
	for path, condition := range members(conditions) {
		value, ok := valueFor(condition)
		if !ok {
			continue
		}
		at := root
		for key := range strings.SplitSeq(strings.ReplaceAll(path, `\.`, "\x00"), ".") {
			key = fill(strings.ReplaceAll(key, "\x00", "."))
			at.members[key] = cmp.Or(at.members[key], newTree())
			at = at.members[key]
		}
		at.leaf, _ = json.Marshal(value)
		if _, err := strconv.ParseFloat(value, 64); (err == nil || value == "true" || value == "false") && json.Valid([]byte(value)) {
			at.leaf = []byte(value)
		}
	}
	text, _ := json.Marshal(root)
	return string(text)
}
