package learn

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const emptyPolicy = `# Learnt from an audit log. Read each line marked "review" before you rely on it.
version: 1
services:
`

// A document is a policy as a YAML tree. Text from a log goes only into its scalars, which
// the encoder quotes, and never into a comment.
type document struct {
	root     yaml.Node
	services *yaml.Node
	presets  []*preset
}

// newDocument parses a policy that has been loaded without error. Nil stands for an empty one.
func newDocument(base []byte) (*document, error) {
	if base == nil {
		base = []byte(emptyPolicy)
	}
	d := new(document)
	if err := yaml.Unmarshal(base, &d.root); err != nil {
		return nil, err
	}
	d.root.Content[0].Style = 0
	d.services = appendable(d.root.Content[0], "services", yaml.MappingNode)
	return d, nil
}

func scalar(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

func list(texts ...string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, text := range texts {
		n.Content = append(n.Content, scalar(text))
	}
	return n
}

// find returns the value of a key, or nil if the mapping lacks it.
func find(mapping *yaml.Node, key string) *yaml.Node {
	if mapping.Kind == yaml.AliasNode {
		mapping = mapping.Alias
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			return pair[1]
		}
	}
	return nil
}

// put adds a key to a mapping, and returns its value.
func put(mapping *yaml.Node, key string, value *yaml.Node) *yaml.Node {
	mapping.Content = append(mapping.Content, scalar(key), value)
	return value
}

// appendable returns the list or mapping under a key, in a form that can be added to. It creates it if need be.
func appendable(mapping *yaml.Node, key string, kind yaml.Kind) *yaml.Node {
	n := find(mapping, key)
	switch {
	case n == nil:
		return put(mapping, key, &yaml.Node{Kind: kind})
	case n.ShortTag() == "!!null":
		*n = yaml.Node{Kind: kind}
	case n.Kind != kind:
		*n = yaml.Node{Kind: kind, Content: []*yaml.Node{new(*n)}}
	}
	if n.Style == yaml.FlowStyle && len(n.Content) > 0 {
		n.Content[0].HeadComment = n.LineComment
		n.LineComment = ""
	}
	n.Style = 0
	return n
}

// newService adds an empty service with comments above it. It numbers the name if that is taken.
func (d *document) newService(name string, comments ...string) (service *yaml.Node, free string) {
	name = strings.Trim(strings.NewReplacer(":", "-", "[", "", "]", "").Replace(name), "-")
	free = name
	for n := 2; free == "" || find(d.services, free) != nil; n++ {
		free = fmt.Sprintf("%s-%d", name, n)
	}
	service = put(d.services, free, &yaml.Node{Kind: yaml.MappingNode})
	d.services.Content[len(d.services.Content)-2].HeadComment = strings.Join(comments, "\n")
	return service, free
}

// addPreset adds a service that uses a preset.
func (d *document) addPreset(p *preset) {
	d.presets = append(d.presets, p)
	service, _ := d.newService(p.Name, "# review: the preset allows more than was seen; see exeat presets "+p.Name)
	put(service, "preset", scalar(p.String()))
	if p.mirrors != nil {
		put(service, "hosts", list(p.mirrors...))
	}
	// A sandbox must not gain a secret by calling its host.
	if p.takesKey && !p.hadKey {
		none := put(service, "credential", scalar("none"))
		none.LineComment = "# review: remove this line to give it the preset's key"
	}
}

// addService adds the rules for one host.
func (d *document) addService(host string, shapes []*shape, p placement) {
	if p.joinsExtraRules {
		d.addExtraRules(host, shapes)
		return
	}
	var service *yaml.Node
	var note string
	if p.joins != nil {
		service = find(d.services, p.joins.Name())
		note = "learnt"
		service.Style = 0
		if p.joins.HasCredential() || p.joins.HasClientCertificate() || find(service, "preset") != nil {
			note = "learnt, and gets any credential of the service"
		}
	} else {
		var name string
		service, name = d.newService(host, d.cautions(shapes, p)...)
		put(service, "hosts", list(host))
		if protocol := shapes[0].example.Protocol; protocol != "" {
			put(service, "protocol", scalar(string(protocol)))
		}
		d.inherit(service, name, p)
	}
	for _, key := range []string{"allow", "ask"} {
		isForOtherKey := func(s *shape) bool { return s.asked != (key == "ask") }
		for _, l := range linesFor(slices.DeleteFunc(slices.Clone(shapes), isForOtherKey)) {
			rule := scalar(l.String())
			under := appendable(service, key, yaml.SequenceNode)
			rule.LineComment = comment(l, note)
			under.Content = append(under.Content, rule)
		}
	}
}

// addExtraRules adds the rules for one host under the top-level allow key. A rule there cannot ask for approval,
// so a request that had one is left out.
func (d *document) addExtraRules(host string, shapes []*shape) {
	wasAsked := func(s *shape) bool { return s.asked }
	for _, l := range linesFor(slices.DeleteFunc(slices.Clone(shapes), wasAsked)) {
		rule := scalar(strings.Replace(l.String(), " /", " "+host+"/", 1))
		rule.LineComment = comment(l, "learnt, and gets any credential of the host's service")
		under := appendable(d.root.Content[0], "allow", yaml.SequenceNode)
		under.Content = append(under.Content, rule)
	}
}

// items returns the items of a list. It takes a single value for a list of one, as the loader does.
func items(n *yaml.Node) []*yaml.Node {
	switch {
	case n == nil:
		return nil
	case n.Kind == yaml.AliasNode:
		return items(n.Alias)
	case n.Kind == yaml.SequenceNode:
		return n.Content
	}
	return []*yaml.Node{n}
}

// clone copies a node without its comments, and with its aliases expanded.
func clone(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return clone(n.Alias)
	}
	c := &yaml.Node{Kind: n.Kind, Style: n.Style, Tag: n.Tag, Value: n.Value}
	for _, child := range n.Content {
		c.Content = append(c.Content, clone(child))
	}
	return c
}

// comment returns the comment beside a rule, which is empty if the rule needs no review.
func comment(l line, note string) string {
	seen := fmt.Sprintf("seen %d times", l.count)
	if l.count == 1 {
		seen = "seen once"
	}
	if l.guessed {
		seen += ", with a * for what was a single value"
	}
	switch {
	case l.OnlyStartsSession:
		return strings.TrimSuffix("# review: lets a session start and list, and call nothing; "+note, "; ")
	case l.Writes && note != "":
		return "# review: a write, " + seen + "; " + note
	case l.Writes:
		return "# review: a write, " + seen
	case note != "":
		return "# review: " + note
	}
	return ""
}

// cautions returns the comments above a new service.
func (d *document) cautions(shapes []*shape, at placement) (comments []string) {
	if at.owners != nil {
		comments = append(comments, at.caution())
	}
	for _, p := range d.presets {
		if p.hosts[shapes[0].host()] {
			comments = append(comments,
				"# review: preset "+p.Name+" has this host too; if it is to have a key, allow these through it")
		}
	}
	if slices.ContainsFunc(shapes, func(s *shape) bool { return s.hadCredential }) {
		comments = append(comments, "# review: requests had a credential, whose source no log tells; add it")
	}
	if slices.ContainsFunc(shapes, func(s *shape) bool { return s.wasPrivate }) {
		comments = append(comments,
			"# review: requests went to a private address; unless that was an upstream proxy, add networks or dial")
	}
	return comments
}

func (d *document) text() ([]byte, error) {
	var out bytes.Buffer
	dumper, err := yaml.NewDumper(&out, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1))
	if err != nil {
		return nil, err
	}
	if err := dumper.Dump(&d.root); err != nil {
		return nil, err
	}
	err = dumper.Close()
	return out.Bytes(), err
}
