// Package preset holds the ready policies for well-known services, which are embedded from the
// directory presets. Each file there is named NAME@VERSION.yaml, and its first line is a comment
// that describes it.
package preset

import (
	"cmp"
	"embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/exeat/exeat/internal/errtext"
)

// presetFiles has the presets. A released one is corrected in place when it leaks or fails its tools.
// It never gains a new kind of write or a new destination for a credential:
// that takes a new version.
//
//go:embed presets/*.yaml
var presetFiles embed.FS

// A Preset is one version of a ready policy.
type Preset struct {
	Name    string
	Version int
	About   string // one line
	Text    string // the policy file that it stands for
}

// String returns the preset as a policy names it, such as npm@1.
func (p Preset) String() string { return p.Name + "@" + strconv.Itoa(p.Version) }

// AsksTool reports whether the preset has no hosts of its own, and takes them from a tool's settings.
func (p Preset) AsksTool() bool {
	return slices.Contains([]string{"apt", "conda", "go", "npm"}, p.Name)
}

// All lists every version of every preset, in order. The caller must not change the list.
var All = sync.OnceValue(readAll)

// readAll reads the embedded files. Reading those cannot fail, and the tests of package rules load each preset.
func readAll() []Preset {
	entries, _ := presetFiles.ReadDir("presets")
	var presets []Preset
	for _, entry := range entries {
		versioned := strings.TrimSuffix(entry.Name(), ".yaml")
		text := withIncludes(readFile(versioned), readFile)
		name, digits, _ := strings.Cut(versioned, "@")
		version, _ := strconv.Atoi(digits)
		firstLine, _, _ := strings.Cut(text, "\n")
		about := strings.TrimPrefix(firstLine, "# ")
		presets = append(presets, Preset{Name: name, Version: version, About: about, Text: text})
	}
	slices.SortFunc(presets, func(a, b Preset) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Version-b.Version) })
	return presets
}

// readFile returns the file of NAME@VERSION as it is written.
func readFile(versioned string) string {
	data, _ := presetFiles.ReadFile("presets/" + versioned + ".yaml")
	return string(data)
}

// Find returns the preset for NAME@VERSION, or for NAME the latest version.
func Find(word string) (Preset, error) {
	for _, p := range slices.Backward(All()) {
		if strings.EqualFold(word, p.Name) || strings.EqualFold(word, p.String()) {
			return p, nil
		}
	}
	var names []string
	for _, p := range slices.Backward(All()) {
		if name, _, _ := strings.Cut(word, "@"); strings.EqualFold(name, p.Name) {
			return Preset{}, fmt.Errorf("this Exeat has %s up to version %d; write %s, or upgrade",
				p.Name, p.Version, p)
		}
		names = append(names, p.Name)
	}
	if name := ForTool(word); name != "" {
		return Preset{}, fmt.Errorf("there is no preset %q; the preset for it is %s", word, name)
	}
	slices.Reverse(names)
	return Preset{}, fmt.Errorf("there is no preset %q%s",
		errtext.Clip(word), errtext.DidYouMean(word, slices.Compact(names)))
}
