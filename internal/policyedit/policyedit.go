// Package policyedit adds a rule to the text of a policy. It inserts lines and changes no others, so the
// author's comments, layout, line endings and encoding stay.
package policyedit

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/dotenv"
	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules"
)

const (
	newPolicy  = "version: 1\n"
	keyComment = "# More rules, each written as for --allow."
)

// AddRule returns a policy with one more entry under its top-level allow key. The rule is written as for
// --allow, and means the same there. If data is nil, the policy is a new one. The path names it in errors.
func AddRule(path string, data []byte, rule string) ([]byte, error) {
	if data == nil {
		data = []byte(newPolicy)
	}
	before, err := rules.Parse(path, data)
	if err != nil {
		return nil, err
	}
	rule = normalForm(rule)
	if slices.Contains(before.Allow(), rule) {
		return data, nil
	}
	text := dotenv.Decode(data)
	edited := insert(text, rule)
	if !differsOnlyInAllow(text, edited) {
		return nil, layoutError(path, rule)
	}
	result := dotenv.EncodeLike(data, edited)
	after, err := rules.Parse(path, result)
	if err != nil {
		return nil, fmt.Errorf("the policy would not be valid with %q: %w", rule, err)
	}
	if len(after.Allow()) != len(before.Allow())+1 || !slices.Contains(after.Allow(), rule) {
		return nil, layoutError(path, rule)
	}
	return result, nil
}

func layoutError(path, rule string) error {
	return fmt.Errorf("%s is laid out in a way that Exeat cannot add to; put %q under its top-level allow key",
		path, rule)
}

// normalForm gives a preset its version, since a bare name means the latest in a flag but the first in a file.
func normalForm(rule string) string {
	rule = strings.Join(strings.Fields(rule), " ")
	if preset, err := rules.FindPreset(rule); err == nil {
		return preset.String()
	}
	return rule
}

// insert adds the rule to a valid policy in one of the usual layouts. The caller must check the result.
func insert(text, rule string) string {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil || len(document.Content) == 0 {
		return text
	}
	root := document.Content[0]
	lineEnd := "\n"
	if strings.Contains(text, "\r\n") {
		lineEnd = "\r\n"
	}
	if !strings.HasSuffix(text, "\n") {
		text += lineEnd
	}
	lines := slices.Collect(strings.Lines(text))
	indent := strings.Repeat(" ", root.Column-1)
	item := "- " + scalar(rule) + lineEnd

	key, list := allowEntry(root)
	switch {
	case key == nil:
		return text + lineEnd + indent + keyComment + lineEnd + indent + "allow:" + lineEnd + indent + "  " + item
	case list.Line > len(lines):
		return text
	case list.Kind == yaml.ScalarNode && list.Value == "":
		lines = slices.Insert(lines, key.Line, indent+"  "+item)
	case list.Kind == yaml.ScalarNode:
		return text
	case list.Style&yaml.FlowStyle != 0:
		lines[list.Line-1] = prependInBrackets(lines[list.Line-1], list, rule)
	case len(list.Content) > 0:
		last := list.Content[len(list.Content)-1]
		lines = slices.Insert(lines, min(last.Line, len(lines)), strings.Repeat(" ", list.Column-1)+item)
	}
	return strings.Join(lines, "")
}

// allowEntry returns the top-level allow key and its value, or nil if there is none.
func allowEntry(root *yaml.Node) (key, value *yaml.Node) {
	for pair := range slices.Chunk(root.Content, 2) {
		if len(pair) == 2 && pair[0].Value == "allow" {
			return pair[0], pair[1]
		}
	}
	return nil, nil
}

// prependInBrackets makes the rule the first item of a list whose bracket opens on line.
func prependInBrackets(line string, list *yaml.Node, rule string) string {
	item := strconv.Quote(rule)
	if len(list.Content) > 0 {
		item += ", "
	}
	characters := []rune(line)
	at := min(list.Column, len(characters))
	return string(characters[:at]) + item + string(characters[at:])
}

// scalar returns text as YAML on one line, in quotes only if it needs them.
func scalar(text string) string {
	encoded := strings.TrimSuffix(yamlnode.Encode(yamlnode.Text(text)), "\n")
	if strings.Contains(encoded, "\n") {
		return strconv.Quote(text)
	}
	return encoded
}

// differsOnlyInAllow reports whether two documents say the same, apart from their top-level allow keys.
func differsOnlyInAllow(before, after string) bool {
	var first, second map[string]any
	if yaml.Unmarshal([]byte(before), &first) != nil || yaml.Unmarshal([]byte(after), &second) != nil {
		return false
	}
	delete(first, "allow")
	delete(second, "allow")
	return reflect.DeepEqual(first, second)
}
