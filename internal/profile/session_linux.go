package profile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/profile/tree"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// This file applies a profile to one run.

// maxListed bounds the names in one notice.
const maxListed = 12

// Options describe the run to which a profile is applied.
type Options struct {
	Layout *sandbox.Layout
	// KeptHome is the project's directory for what lasts between runs. With KeepsHome it is the sandbox's whole home.
	KeptHome  string
	KeepsHome bool
	// IsImplied says that the user did not ask for the profile. The command then gets only the settings that it
	// needs to work: nothing of the user's, and no network access.
	IsImplied bool
	// IsHeadless says that the command cannot ask the user anything.
	IsHeadless bool
	// AllowsLogins says that the task's policy may have logins.
	AllowsLogins bool
	// ReadTrusted reads one of the user's files, and Resolve returns the real path of one. Both refuse what a
	// sandbox could have changed.
	ReadTrusted func(path string) ([]byte, error)
	Resolve     func(path string) (string, error)
	// Notice tells the user something. NoticeOnce does not if it has said the same before.
	Notice, NoticeOnce func(string)
}

// A Session is a profile at work in one run.
type Session struct {
	Options
	profile *Profile
	// names fills in ${home}, ${dir} and ${repository}.
	names *strings.Replacer
	files []*settingsFile
	// leftOut names the secrets that stay outside.
	leftOut []string
	// moved are the variables that the gateway has taken from the user's settings.
	moved []string
	// skipped counts the files that could not be used.
	skipped int
	// startsPrograms says that the user's settings have hooks or local servers.
	startsPrograms bool
}

// Begin reads the user's settings.
func (p *Profile) Begin(o Options) *Session {
	l := o.Layout
	s := &Session{
		Options: o,
		profile: p,
		names:   strings.NewReplacer("${home}", l.Home(), "${dir}", l.Dir(), "${repository}", l.Repository()),
	}
	for _, settings := range p.Settings {
		f := &settingsFile{Settings: settings.filled(s.names), own: tree.Tree{}}
		if !o.IsImplied {
			s.readOwn(f)
		}
		s.files = append(s.files, f)
	}
	return s
}

// Extend returns the policy file and the extra rules with what the profile adds: its presets, and the user's
// remote MCP servers. Whatever the policy says about their hosts remains in force.
func (s *Session) Extend(file *rules.File, o rules.Options) (*rules.File, []string, error) {
	if s.IsImplied {
		return file, o.Allow, nil
	}
	o.Learn = false
	d := &policyDraft{file: file, options: o}
	d.options.Allow = slices.Concat(o.Allow, s.profile.Presets)
	var err error
	d.policy, err = file.Bind(d.options)
	if err != nil {
		// A policy with a service of its own for a preset's host conflicts with the preset.
		own, ownErr := file.Bind(o)
		if ownErr != nil || len(own.Services()) == 0 {
			return nil, nil, cmp.Or(ownErr, err)
		}
		s.NoticeOnce(fmt.Sprintf("the profile's presets (%s) do not fit the policy, and are not used",
			strings.Join(s.profile.Presets, ", ")))
		d = &policyDraft{file: file, options: o, policy: own}
	}
	d.original = d.policy
	if s.AllowsLogins {
		d.callback = s.profile.MCPCallback
	}
	var admitted []string
	for _, f := range s.files {
		for _, p := range f.MCPServers {
			tree.Visit(f.own, p, func(parent tree.Tree, key string) {
				servers, _ := parent[key].(tree.Tree)
				admitted = append(admitted, s.admitServers(d, servers, f.disabledServers())...)
			})
		}
	}
	if len(admitted) > 0 {
		s.NoticeOnce("the command can reach your MCP servers: " + list(admitted))
	}
	return d.file, d.options.Allow, nil
}

// admitServers adds the remote ones of the servers to the policy, and returns their descriptions.
func (s *Session) admitServers(d *policyDraft, servers tree.Tree, disabled []any) (admitted []string) {
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		entry, _ := servers[name].(tree.Tree)
		// A project's server replaces the user's general one of that name.
		isReplaced := slices.Contains(d.serverNames, name)
		d.serverNames = append(d.serverNames, name)
		remote := newServer(name, entry)
		if remote == nil || isReplaced || slices.Contains(disabled, any(name)) {
			continue
		}
		description, err := d.admit(remote)
		switch {
		case errors.Is(err, errSecretInPath) || errors.Is(err, errOtherToken):
			delete(servers, name)
			s.NoticeOnce(fmt.Sprintf("the MCP server %s is left out: %v", name, err))
		case err != nil:
			s.NoticeOnce(fmt.Sprintf("the MCP server %s may not work: %v", name, err))
		case description != "":
			admitted = append(admitted, description)
		}
	}
	return admitted
}

// Fill adds the profile's variables, files and mounts to what the policy gives the sandbox.
func (s *Session) Fill(c *sandbox.Contents, placeholders map[string]string) error {
	if s.IsImplied {
		s.addSettings(c, placeholders, newRecord())
		return nil
	}
	if err := os.MkdirAll(s.KeptHome, 0o700); err != nil {
		return err
	}
	s.addKept(c)
	s.addLocations(c)
	copied := s.copyAll(c.Redact)
	s.updateRecord(func(r *record) {
		s.addSettings(c, placeholders, r)
		s.addCopies(c, copied, r)
	})
	if !s.KeepsHome {
		c.AtExit = s.saveChoices
	}
	if len(s.leftOut) > 0 {
		s.NoticeOnce("these secrets in your settings are left out: " + list(s.leftOut))
	}
	return nil
}

// MayRunKeptCode reports whether the command, by just starting, may run what an earlier sandbox left in a cache or
// in the project, as a hook or a server that npx starts would. The session may be nil.
func (s *Session) MayRunKeptCode() bool { return s != nil && s.startsPrograms }

// SecretVariables lists the gateway's variables that hold keys from the user's settings. The session may be nil.
func (s *Session) SecretVariables() []string {
	if s == nil {
		return nil
	}
	return s.moved
}

// Env returns the variables that the profile sets.
func (s *Session) Env() map[string]string {
	env := map[string]string{}
	for name, value := range s.profile.Env {
		env[name] = s.names.Replace(value)
	}
	return env
}

// hostPath returns where the host has a path of the home. It is empty if the user has no home.
func (s *Session) hostPath(relative string) string {
	for _, l := range s.profile.Locations {
		rest, isBelow := strings.CutPrefix(relative+"/", l.Path+"/")
		if value := os.Getenv(l.Variable); isBelow && value != "" {
			moved, _ := filepath.Abs(filepath.Join(value, l.Suffix, rest)) // Plan has found the working directory.
			return moved
		}
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, relative)
	}
	return ""
}

// addLocations makes the host's path for each moved directory lead to the usual one, since settings and lists of
// plugins have absolute paths. A variable that moves one would lead the command away from its settings.
func (s *Session) addLocations(c *sandbox.Contents) {
	for _, l := range s.profile.Locations {
		moved := s.hostPath(l.Path)
		usual := filepath.Join(s.Layout.Home(), l.Path)
		info, err := os.Stat(moved)
		if err != nil || !info.IsDir() || os.Getenv(l.Variable) == "" || s.Layout.IsShared(moved) {
			continue
		}
		c.Links = append(c.Links, sandbox.Link{Path: moved, Target: usual})
		if c.Env[l.Variable] == os.Getenv(l.Variable) {
			delete(c.Env, l.Variable)
		}
	}
}

// skip tells the user that one of their files is not used, unless it does not exist.
func (s *Session) skip(path string, cause error) {
	if errors.Is(cause, os.ErrNotExist) {
		return
	}
	s.skipped++
	if s.skipped <= maxListed {
		s.Notice(fmt.Sprintf("skipping %s: %v", sandbox.ShortenHome(path), cause))
	} else if s.skipped == maxListed+1 {
		s.Notice("skipping more files, which are not listed")
	}
}

// list joins names for a notice.
func list(names []string) string {
	const maxNameSize = 200
	var shown []string
	for _, name := range names[:min(len(names), maxListed)] {
		shown = append(shown, safetext.Text(name, maxNameSize))
	}
	if len(names) > maxListed {
		shown = append(shown, fmt.Sprintf("and %d more", len(names)-maxListed))
	}
	return strings.Join(shown, ", ")
}
