// Package toolconfig reads the user's own settings for package managers, and derives what a sandbox gets of
// them: the registries, a credential for each that has a login, and settings files without any secret.
//
// The settings decide where secrets go and which private addresses open. So they are read only from this
// process's environment and from files that no sandbox could have changed, and never from the project.
package toolconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/exeat/exeat/internal/dotenv"
	"github.com/exeat/exeat/internal/mirror"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// A Finder answers [rules.Options.FindSettings] for one task.
type Finder struct {
	// ReadFile reads one of the user's files, and fails if a sandbox could have changed it.
	ReadFile func(path string) ([]byte, error)
	// FindMirror is as in [rules.Options].
	FindMirror func(preset string) (rules.Mirror, error)
	// Writable has the directories that the sandbox can write.
	Writable []string

	mu       sync.Mutex
	answers  map[string]rules.ToolSettings
	notices  []string
	isFrozen bool
}

// readers has the function that reads the settings for the tools of each preset.
var readers = map[string]func(*reading){
	"npm":   (*reading).node,
	"pypi":  (*reading).python,
	"cargo": (*reading).cargo,
	"maven": (*reading).maven,
	"go":    (*reading).golang,
	"conda": (*reading).conda,
	"apt":   (*reading).apt,
}

// Find returns the user's settings for a preset's tools. It gives the same answer each time.
func (f *Finder) Find(q rules.SettingsQuery) (rules.ToolSettings, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	read := readers[q.Preset]
	answer, isKnown := f.answers[q.String()]
	if isKnown || f.isFrozen || read == nil {
		return answer, nil
	}
	r := newReading(f, q)
	read(r)
	r.chooseRegistries()
	if r.err != nil {
		return rules.ToolSettings{}, r.err
	}
	if f.answers == nil {
		f.answers = map[string]rules.ToolSettings{}
	}
	f.answers[q.String()] = r.settings
	f.notices = append(f.notices, r.notices()...)
	return r.settings, nil
}

// Freeze returns what to tell the user about the answers so far. Any new query then gets no settings, so a
// preset that is added to a running task opens no private address and gets no secret.
func (f *Finder) Freeze() (notices []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.isFrozen = true
	return f.notices
}

// environment is the place of a setting that comes from a variable.
const environment = "your environment"

// A reading collects the answer to one query. After an error it goes on, and only the first error is kept.
type reading struct {
	finder *Finder
	query  rules.SettingsQuery
	env    map[string]string
	home   string

	// registries are the base URLs in the user's settings.
	registries []string
	logins     []*login
	// brokered and leftOut say, for each place, what the user is told.
	brokered, leftOut map[string][]string
	settings          rules.ToolSettings
	err               error
}

func newReading(f *Finder, q rules.SettingsQuery) *reading {
	r := &reading{
		finder:   f,
		query:    q,
		env:      map[string]string{},
		home:     os.Getenv("HOME"),
		brokered: map[string][]string{},
		leftOut:  map[string][]string{},
		settings: rules.ToolSettings{
			Registries: map[string]*credentials.Credential{},
			Env:        map[string]string{},
			Files:      map[string]string{},
		},
	}
	for _, variable := range mirror.UserEnviron() {
		if name, value, _ := strings.Cut(variable, "="); value != "" {
			r.env[name] = value
		}
	}
	return r
}

// followsUser reports whether the user's settings choose the registry, which they do unless the policy has.
func (r *reading) followsUser() bool { return len(r.query.Hosts) == 0 }

// addToolsAnswer adds the registries that the preset's tool names when it is asked, and returns them.
func (r *reading) addToolsAnswer() []string {
	if !r.followsUser() {
		return nil
	}
	found, _ := r.finder.FindMirror(r.query.Preset) // After an error the policy is not bound this far.
	r.registries = append(r.registries, found.URLs...)
	return found.URLs
}

// configDir returns the directory in which most tools have one of their own for settings.
func (r *reading) configDir() string { return cmp.Or(r.env["XDG_CONFIG_HOME"], r.home+"/.config") }

// absolute returns a path from a setting with the home in the place of ~.
func (r *reading) absolute(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(r.home, rest)
	}
	return path
}

// placeOf names a file in messages.
func (r *reading) placeOf(path string) string {
	if rest, ok := strings.CutPrefix(path, r.home+"/"); ok {
		return "~/" + rest
	}
	return path
}

// text returns the content of one of the user's files. It is empty if the tool would find none either.
func (r *reading) text(path string) string {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || !filepath.IsAbs(path) {
		return ""
	}
	data, err := r.finder.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		r.fail(err)
	}
	text := dotenv.Decode(data)
	if err := dotenv.CheckText(text); err != nil {
		r.fail(fmt.Errorf("%s cannot be read: %w", r.placeOf(path), err))
		return ""
	}
	return text
}

// fail stops the run. Going on without a file would drop its precautions, and send private names to a public registry.
func (r *reading) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *reading) leaveOut(place, what string) { r.leftOut[place] = append(r.leftOut[place], what) }

// notices returns one line for each place that has a login or something that is left out.
func (r *reading) notices() []string {
	list := func(words []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(words))), ", ")
	}
	parts := map[string][]string{}
	for place, registries := range r.brokered {
		parts[place] = []string{"the command can read " + list(registries) + " with your login, which stays outside"}
	}
	for place, what := range r.leftOut {
		parts[place] = append(parts[place], "left out: "+list(what))
	}
	var notices []string
	for _, place := range slices.Sorted(maps.Keys(parts)) {
		notices = append(notices, place+": "+strings.Join(parts[place], "; "))
	}
	return notices
}
