package rules

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/param"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// These mark the places in a setting for values that only a task knows. No policy file can contain them.
const (
	filesMark       = "\x00files\x00"
	placeholderMark = "\x00placeholder\x00"
	dollarMark      = "\x00dollar\x00"
)

// bindSettings fills parameters into a service's settings. It leaves out those that refer to a
// placeholder or a mirror that the service lacks.
func (b binder) bindSettings(spec serviceSpec) []policyfile.Setting {
	values := map[string]string{
		"files":       filesMark,
		"placeholder": "",
		"mirror":      "",
		"mirrors":     strings.Join(spec.Mirrors, ","),
	}
	if len(spec.Mirrors) > 0 {
		values["mirror"] = spec.Mirrors[0]
	}
	if all := spec.Credential.Members(); len(all) > 0 && all[0].Placeholder.Env != "" {
		values["placeholder"] = placeholderMark + all[0].Placeholder.Env + placeholderMark
	}
	maps.Copy(values, b.Params)
	acceptAny := func(string) error { return nil }
	var bound []policyfile.Setting
	for _, s := range spec.Settings {
		s.Value = strings.ReplaceAll(s.Value, "$${", dollarMark)
		lacks := func(name string) bool { return values[name] == "" && strings.Contains(s.Value, "${"+name+"}") }
		if lacks("placeholder") || lacks("mirror") || lacks("mirrors") {
			continue
		}
		value, err := param.Substitute(s.Value, values, acceptAny)
		if err != nil {
			b.Failf(s.At, "%s under %s: %v; for those two characters themselves, write $${",
				errtext.Clip(s.Key), s.Kind, err)
		}
		s.Value = strings.ReplaceAll(value, dollarMark, "${")
		bound = append(bound, s)
	}
	return bound
}

// mergeSettings drops repeats, reports keys with two values, and sorts the settings so that the
// order of the services makes no difference.
func (b binder) mergeSettings(all []policyfile.Setting) []policyfile.Setting {
	compareKeys := func(s, t policyfile.Setting) int {
		if s.Kind != t.Kind {
			return cmp.Compare(s.Kind, t.Kind)
		}
		return cmp.Compare(s.Key, t.Key)
	}
	slices.SortStableFunc(all, compareKeys)
	var merged []policyfile.Setting
	seen := map[policyfile.Setting]bool{}
	for _, s := range all {
		content := policyfile.Setting{Kind: s.Kind, Key: s.Key, Value: s.Value}
		if seen[content] {
			continue
		}
		seen[content] = true
		// Only a key of git's may have several values.
		if len(merged) > 0 && s.Kind != policyfile.GitSetting {
			if last := merged[len(merged)-1]; compareKeys(last, s) == 0 {
				b.Failf(s.At, "another service gives %s under %s another value, on line %d; make them agree",
					errtext.Clip(s.Key), s.Kind, last.At.Line)
			}
		}
		merged = append(merged, s)
	}
	return merged
}

// A Setup is what a policy puts into a sandbox for its tools.
type Setup struct {
	// Env has the placeholders, and the variables from the policy's "env" and "git" keys.
	Env   map[string]string
	Files []SetupFile
}

// A SetupFile is one entry under "files".
type SetupFile struct {
	// Path is relative: to the sandbox's home, or else to the directory of files.
	Path    string `json:"path"`
	InHome  bool   `json:"in_home,omitempty"`
	Content string `json:"content"`
	// PerTask says that it has a placeholder or the user's present settings, so that an older copy is of no use.
	PerTask bool `json:"per_task,omitempty"`
}

// Setup returns what one task's sandbox gets. It takes the task's placeholders, by their
// variable, and the directory in which the sandbox finds the files.
func (p *Policy) Setup(placeholders map[string]string, dir string) Setup {
	pairs := []string{filesMark, dir}
	for name, value := range placeholders {
		pairs = append(pairs, placeholderMark+name+placeholderMark, value)
	}
	fill := strings.NewReplacer(pairs...)
	setup := Setup{Env: map[string]string{}}
	gitCount := 0
	for _, s := range p.settings {
		if p.divertsSSH(s) {
			continue
		}
		value := fill.Replace(s.Value)
		switch s.Kind {
		case policyfile.EnvSetting:
			setup.Env[s.Key] = value
		case policyfile.FileSetting:
			path, inHome := strings.CutPrefix(s.Key, "~/")
			perTask := s.IsUsers || strings.Contains(s.Value, placeholderMark)
			setup.Files = append(setup.Files, SetupFile{Path: path, InHome: inHome, Content: value, PerTask: perTask})
		case policyfile.GitSetting:
			setup.Env["GIT_CONFIG_KEY_"+strconv.Itoa(gitCount)] = s.Key
			setup.Env["GIT_CONFIG_VALUE_"+strconv.Itoa(gitCount)] = value
			gitCount++
			setup.Env["GIT_CONFIG_COUNT"] = strconv.Itoa(gitCount)
		}
	}
	maps.Copy(setup.Env, placeholders)
	return setup
}
