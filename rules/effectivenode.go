package rules

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

func encode(root *yaml.Node) string {
	out, err := yaml.Dump(root, yaml.WithIndent(2), yaml.WithLineWidth(-1), yaml.WithCompactSeqIndent(false))
	if err != nil {
		// A file with no document does not load.
		return "# The policy cannot be spelt: " + visible(err.Error()) + "\n"
	}
	// The library leaves some as they are, such as those that reverse a line on a
	// terminal. Each stands in double quotes, by textNode.
	var text strings.Builder
	for _, c := range string(out) {
		if c != '\n' && invisible(c) {
			fmt.Fprintf(&text, `\U%08X`, c)
		} else {
			text.WriteRune(c)
		}
	}
	return text.String()
}

func blockMap() *yaml.Node { return &yaml.Node{Kind: yaml.MappingNode} }
func flowMap() *yaml.Node  { return &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle} }
func flowList() *yaml.Node { return &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle} }

// put leaves out a value that is nil, or an empty list or mapping.
func put(mapping *yaml.Node, key string, value *yaml.Node) {
	if value != nil && (value.Kind == yaml.ScalarNode || len(value.Content) > 0) {
		mapping.Content = append(mapping.Content, textNode(key), value)
	}
}

// shortForm is the first value of a mapping that has no other.
func shortForm(mapping *yaml.Node) *yaml.Node {
	if len(mapping.Content) == 2 {
		return mapping.Content[1]
	}
	return mapping
}

// textNode is read back as the same text, whatever that holds. In double quotes a
// control character is an escape, and so does not reach a terminal.
func textNode(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.ToValidUTF8(text, "?")}
	if text == "<<" || text != strings.TrimLeft(text, " \n") || strings.ContainsFunc(text, func(c rune) bool { return c != '\n' && invisible(c) }) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

func optional[T ~string](text T) *yaml.Node {
	if text == "" {
		return nil
	}
	return textNode(string(text))
}

// plainNode is for a number, a flag or null.
func plainNode(value any) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)}
}

func flagNode(set bool) *yaml.Node {
	if !set {
		return nil
	}
	return plainNode(true)
}

func countNode(count int64) *yaml.Node {
	if count == 0 {
		return nil
	}
	return plainNode(count)
}

func sizeNode(size int64) *yaml.Node {
	for _, unit := range []struct {
		name string
		size int64
	}{{"GB", 1e9}, {"GiB", 1 << 30}, {"MB", 1e6}, {"MiB", 1 << 20}, {"kB", 1e3}, {"KiB", 1 << 10}} {
		if size != 0 && size%unit.size == 0 {
			return textNode(fmt.Sprint(size/unit.size, unit.name))
		}
	}
	return countNode(size)
}

func textList(texts []string) *yaml.Node {
	list := flowList()
	for _, text := range texts {
		list.Content = append(list.Content, textNode(text))
	}
	return list
}

// valuesNode has a list only for a key with several values.
func valuesNode(values map[string][]string) *yaml.Node {
	n := blockMap()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if list := textList(values[key]); len(list.Content) == 1 {
			put(n, key, list.Content[0])
		} else {
			put(n, key, list)
		}
	}
	return n
}

// jsonNode undoes toJSON.
func jsonNode(text string) *yaml.Node {
	var value any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return valueNode(value)
}

func valueNode(value any) *yaml.Node {
	switch value := value.(type) {
	case map[string]any:
		n := flowMap()
		for _, key := range slices.Sorted(maps.Keys(value)) {
			n.Content = append(n.Content, textNode(key), valueNode(value[key]))
		}
		return n
	case []any:
		n := flowList()
		for _, item := range value {
			n.Content = append(n.Content, valueNode(item))
		}
		return n
	case string:
		return textNode(value)
	case nil:
		return plainNode("null")
	}
	return plainNode(value)
}
