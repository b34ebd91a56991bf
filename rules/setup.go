package rules

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// A setting is one entry under env, files or git.
type setting struct {
	kind, key, value string
	at               position
}

// These stand in a bound setting for what only a task knows. No policy can hold them.
const (
	filesMark       = "\x00files\x00"
	placeholderMark = "\x00placeholder\x00"
	dollarMark      = "\x00dollar\x00"
)

func (d *decoder) settings(o object) []setting {
	var all []setting
	for _, kind := range []string{"env", "files", "git"} {
		for _, entry := range d.entries(o.fields[kind], kind) {
			d.checkSettingKey(kind, entry.key)
			values := []*yaml.Node{entry.node}
			if kind == "git" {
				values = items(entry.node)
			}
			for _, n := range values {
				if n.Kind != yaml.ScalarNode || isNull(n) || strings.Contains(n.Value, "\x00") || kind != "files" && strings.ContainsAny(n.Value, "\r\n") {
					d.fail(positionOf(n), fmt.Sprintf("%s under %s must be text, on one line unless it is a file's", clip(entry.key.value), kind))
				}
				all = append(all, setting{kind, entry.key.value, n.Value, positionOf(n)})
			}
		}
	}
	return all
}

func (d *decoder) checkSettingKey(kind string, key text) {
	inHome, ok := strings.CutPrefix(key.value, "~/")
	switch {
	case kind == "env" && !identifier.MatchString(key.value):
		d.fail(key.at, "a variable's name may hold only letters, digits and _")
	case kind == "env" && (gatewayVariable.MatchString(key.value) || strings.HasPrefix(key.value, "GIT_CONFIG_")):
		d.fail(key.at, fmt.Sprintf("the gateway sets %s itself; remove it", key.value))
	case kind == "files" && (!filepath.IsLocal(inHome) || filepath.Clean(inHome) != inHome || inHome == "." || !ok && strings.Contains(inHome, "/") || visible(inHome) != inHome):
		d.fail(key.at, `a file's path is "~/" and a plain path, or else a bare name, which is put into ${files}`)
	case kind == "git" && (!strings.Contains(key.value, ".") || visible(key.value) != key.value):
		d.fail(key.at, "a key under git is one of git config's, such as http.version")
	}
}

func envSettings(env map[string]string, at position) (settings []setting) {
	for name, value := range env {
		settings = append(settings, setting{"env", name, strings.ReplaceAll(value, "${", "$${"), at})
	}
	return settings
}

// overlay lets the settings above replace those below that have their key.
func overlay(below, above []setting) []setting {
	return append(slices.DeleteFunc(slices.Clone(below), func(s setting) bool {
		return slices.ContainsFunc(above, func(t setting) bool { return s.kind == t.kind && s.key == t.key })
	}), above...)
}

// settings leaves out those that refer to something that the service lacks.
func (b binder) settings(spec serviceSpec) []setting {
	own := map[string]string{"files": filesMark, "placeholder": "", "mirror": "", "mirrors": strings.Join(spec.mirrors, ",")}
	if len(spec.mirrors) > 0 {
		own["mirror"] = spec.mirrors[0]
	}
	if c := spec.credential; c != nil && c.Placeholder.Env != "" {
		own["placeholder"] = placeholderMark + c.Placeholder.Env + placeholderMark
	}
	values := maps.Clone(own)
	maps.Copy(values, b.Params)
	var bound []setting
	for _, s := range spec.settings {
		s.value = strings.ReplaceAll(s.value, "$${", dollarMark)
		if slices.ContainsFunc([]string{"placeholder", "mirror", "mirrors"}, func(name string) bool { return values[name] == "" && strings.Contains(s.value, "${"+name+"}") }) {
			continue
		}
		value, err := substitute(s.value, values, func(string) error { return nil })
		if err != nil {
			b.fail(s.at, fmt.Sprintf("%s under %s: %v; for those two characters themselves, write $${", clip(s.key), s.kind, err))
		}
		s.value = strings.ReplaceAll(value, dollarMark, "${")
		bound = append(bound, s)
	}
	return bound
}

// mergeSettings gives them in an order that does not depend on that of the services.
func (b binder) mergeSettings(all []setting) []setting {
	slices.SortStableFunc(all, func(s, t setting) int { return cmp.Or(cmp.Compare(s.kind, t.kind), cmp.Compare(s.key, t.key)) })
	var merged []setting
	first := map[[2]string]setting{}
	seen := map[[3]string]bool{}
	for _, s := range all {
		if seen[[3]string{s.kind, s.key, s.value}] {
			continue
		}
		if other, taken := first[[2]string{s.kind, s.key}]; taken && s.kind != "git" {
			b.fail(s.at, fmt.Sprintf("another service gives %s under %s another value, on line %d; make them agree", clip(s.key), s.kind, other.at.line))
		}
		first[[2]string{s.kind, s.key}], seen[[3]string{s.kind, s.key, s.value}], merged = s, true, append(merged, s)
	}
	return merged
}

// A Setup is what a policy puts into a sandbox for its tools.
type Setup struct {
	Env   map[string]string
	Files []SetupFile
}

// A SetupFile is one entry under files.
type SetupFile struct {
	// Path is relative: to the sandbox's home, or else to the directory of files.
	Path    string `json:"path"`
	InHome  bool   `json:"in_home,omitempty"`
	Content string `json:"content"`
	// PerTask says that it has a placeholder, so that an older copy is of no use.
	PerTask bool `json:"per_task,omitempty"`
}

// Setup fills in a task's placeholders, which go by their variable, and the
// directory in which its sandbox finds the files.
func (p *Policy) Setup(placeholders map[string]string, dir string) Setup {
	pairs := []string{filesMark, dir}
	for name, value := range placeholders {
		pairs = append(pairs, placeholderMark+name+placeholderMark, value)
	}
	fill, setup, gitCount := strings.NewReplacer(pairs...), Setup{Env: map[string]string{}}, 0
	for _, s := range p.settings {
		switch value := fill.Replace(s.value); s.kind {
		case "env":
			setup.Env[s.key] = value
		case "files":
			path, inHome := strings.CutPrefix(s.key, "~/")
			setup.Files = append(setup.Files, SetupFile{path, inHome, value, strings.Contains(s.value, placeholderMark)})
		default:
			n := strconv.Itoa(gitCount)
			gitCount++
			setup.Env["GIT_CONFIG_KEY_"+n], setup.Env["GIT_CONFIG_VALUE_"+n], setup.Env["GIT_CONFIG_COUNT"] = s.key, value, strconv.Itoa(gitCount)
		}
	}
	maps.Copy(setup.Env, placeholders)
	return setup
}
