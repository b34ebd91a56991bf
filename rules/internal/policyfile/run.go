package policyfile

import (
	"os"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/ports"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/preset"
)

// This file reads the two top-level keys that save flags: run and allow.

// Run is the value of the run key.
type Run struct {
	At strictyaml.Position
	// Read, Write and Hide have absolute paths.
	Read, Write, Hide []strictyaml.Text
	Localhost         []uint16
	Publish           []ports.Mapping
	KeepHome          bool
}

// run returns nil if the policy has no run key, or nothing under it.
func (d *decoder) run(n *yaml.Node) *Run {
	if n == nil || strictyaml.IsNull(n) {
		return nil
	}
	o := d.Object(n, "run", "read", "write", "hide", "localhost", "publish", "keep_home")
	return &Run{
		At:        o.At,
		Read:      d.runPaths(o, "read"),
		Write:     d.runPaths(o, "write"),
		Hide:      d.runPaths(o, "hide"),
		Localhost: runPorts(d, o, "localhost", ports.ParseLocalhost),
		Publish:   runPorts(d, o, "publish", ports.ParsePublish),
		KeepHome:  d.Flag(o, "keep_home"),
	}
}

func (d *decoder) runPaths(o strictyaml.Object, key string) (paths []strictyaml.Text) {
	for _, item := range strictyaml.Items(o.Fields[key]) {
		t, ok := d.Text(item, "a path under "+key)
		if !ok {
			continue
		}
		written := t.Value
		t.Value = d.FilePath(item)
		// To skip such an entry as missing would leave the files readable.
		if _, err := os.Lstat(t.Value); err != nil && notOnePath(written) != "" {
			d.Failf(t.At, "%s takes no %s, such as %q; list each path", key, notOnePath(written), errtext.Clip(written))
		}
		paths = append(paths, t)
	}
	return paths
}

// notOnePath names what a text seems to be instead of one literal path. It is empty if the text seems to be one.
func notOnePath(text string) string {
	switch {
	case strings.Contains(text, "${"):
		return "" // FilePath reports this.
	case strings.ContainsAny(text, "*?{"):
		return "patterns"
	case strings.HasPrefix(text, "$"):
		return "variables"
	case strings.Contains(text, ","):
		return "lists without brackets"
	}
	return ""
}

// runPorts reads a list of ports and ranges with parse.
func runPorts[T any](d *decoder, o strictyaml.Object, key string, parse func(string) ([]T, error)) (all []T) {
	for _, t := range d.Texts(o.Fields[key], "a port under "+key) {
		some, err := parse(t.Value)
		if err != nil {
			d.Failf(t.At, "%s %q: %v", key, errtext.Clip(t.Value), err)
		}
		all = append(all, some...)
		if len(all) > ports.Max {
			d.Failf(t.At, "%s has more than %d ports; list only those that the command needs", key, ports.Max)
			return nil
		}
	}
	return all
}

// maxExtraRules bounds the top-level allow key. Each of its rules is compared with every service.
const maxExtraRules = 1000

// extraRules reads the top-level allow key. A preset without a version is version 1, as under a service.
func (d *decoder) extraRules(n *yaml.Node) []strictyaml.Text {
	lines := d.Texts(n, "a rule under allow")
	if len(lines) > maxExtraRules {
		d.Failf(lines[maxExtraRules].At, "allow has more than %d rules; move some into services", maxExtraRules)
		return nil
	}
	for i, line := range lines {
		if first, err := preset.Find(line.Value + "@1"); err == nil {
			lines[i].Value = first.String()
		}
	}
	return lines
}
