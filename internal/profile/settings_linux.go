package profile

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/profile/redact"
	"github.com/exeat/exeat/internal/profile/tree"
	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/internal/source"
)

// This file makes the sandbox's version of each settings file. From the bottom up, that has the profile's defaults,
// the user's own values, the policy's file of the same path, what earlier runs changed, and what the profile sets.

// A settingsFile is one of a profile's settings files in one run.
type settingsFile struct {
	Settings
	// own has what is taken from the user's file.
	own tree.Tree
	// isSkipped says that the user has such a file, which could not be used.
	isSkipped bool
	// given is what the sandbox started with. It is nil if it got no such file from the profile.
	given tree.Tree
}

// filled returns the settings with a run's directories in the place of their names.
func (s Settings) filled(names *strings.Replacer) Settings {
	lists := []*[]tree.Path{&s.Only, &s.Omit, &s.Secrets, &s.Variables, &s.MCPServers, &s.DisabledMCPServers, &s.Keep}
	for _, paths := range lists {
		var filled []tree.Path
		for _, p := range *paths {
			p = slices.Clone(p)
			for i := range p {
				p[i] = names.Replace(p[i])
			}
			filled = append(filled, p)
		}
		*paths = filled
	}
	for _, values := range []*tree.Tree{&s.OmitValues, &s.Needs, &s.Defaults, &s.HeadlessDefaults, &s.Set} {
		*values = tree.MapStrings(*values, names.Replace)
	}
	return s
}

// decodeFile parses a version of the file.
func (s Settings) decodeFile(data []byte) (tree.Tree, error) {
	if s.ListBy != "" {
		return tree.DecodeList(data, s.ListBy)
	}
	return s.Format.Decode(data)
}

// encodeFile returns the content of the file that has those values.
func (s Settings) encodeFile(t tree.Tree) ([]byte, error) {
	if s.ListBy != "" {
		return tree.EncodeList(t)
	}
	return s.Format.Encode(t)
}

// needed returns the values that the keys in the user's file need. Where that has a value of its own, it counts.
func (f *settingsFile) needed() tree.Tree {
	needed := tree.Tree{}
	for _, key := range slices.Sorted(maps.Keys(f.Needs)) {
		if values, ok := f.Needs[key].(tree.Tree); ok && f.own[key] != nil {
			needed = tree.Overlay(needed, values, tree.Pick(f.own, tree.Leaves(values)))
		}
	}
	return needed
}

func (f *settingsFile) disabledServers() (names []any) {
	for _, p := range f.DisabledMCPServers {
		tree.Visit(f.own, p, func(parent tree.Tree, key string) {
			listed, _ := parent[key].([]any)
			names = append(names, listed...)
		})
	}
	return names
}

// readOwn takes from the user's file what the profile asks for. It names and skips a file that it cannot use.
func (s *Session) readOwn(f *settingsFile) {
	path := s.hostPath(f.Path)
	if len(f.Only) == 0 || path == "" {
		return
	}
	whole, err := s.readHostSettings(path, f)
	if err != nil {
		f.isSkipped = !errors.Is(err, os.ErrNotExist)
		s.skip(path, err)
		return
	}
	f.own = tree.Pick(whole, f.Only)
	tree.Remove(f.own, f.Omit)
	var secrets []string
	for _, p := range f.Secrets {
		tree.Visit(f.own, p, func(parent tree.Tree, key string) {
			delete(parent, key)
			secrets = append(secrets, key)
		})
	}
	s.noteSecrets(path, secrets)
	s.moveVariables(f, path)
	s.startsPrograms = s.startsPrograms || hasKey(f.own, "command")
}

// moveVariables moves the keys in the user's file to the gateway's environment, from where a preset brokers them.
func (s *Session) moveVariables(f *settingsFile, path string) {
	var moved []string
	for _, p := range f.Variables {
		tree.Visit(f.own, p, func(parent tree.Tree, name string) {
			// A key beside another server's address is not for the preset's host. It is left out like any secret.
			if len(tree.Pick(parent, []tree.Path{{"*_BASE_URL"}})) > 0 {
				return
			}
			if exportVariable(name, parent[name], f.Format) {
				moved = append(moved, name)
			}
			delete(parent, name)
		})
	}
	if len(moved) > 0 {
		s.moved = append(s.moved, moved...)
		s.NoticeOnce(fmt.Sprintf("the gateway holds %s from %s, and the command does not see it",
			list(moved), sandbox.ShortenHome(path)))
	}
}

// hasKey reports whether a value has a key of that name at any depth.
func hasKey(value any, name string) bool {
	children, _ := value.([]any)
	if t, ok := value.(tree.Tree); ok {
		if _, has := t[name]; has {
			return true
		}
		children = slices.Collect(maps.Values(t))
	}
	return slices.ContainsFunc(children, func(child any) bool { return hasKey(child, name) })
}

func (s *Session) readHostSettings(path string, f *settingsFile) (tree.Tree, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	if s.Layout.IsHidden(target) {
		return nil, errors.New("it is hidden")
	}
	data, err := s.ReadTrusted(path)
	if err != nil {
		return nil, err
	}
	return f.decodeFile(data)
}

// exportVariable sets a variable of the gateway's, and reports whether it did. As in the agents themselves, a value
// in the environment overrides one in a dotenv file, and no other.
func exportVariable(name string, value any, format tree.Format) bool {
	text, _ := value.(string)
	if _, err := source.NewSecret(text); err != nil || (format == tree.Dotenv && os.Getenv(name) != "") {
		return false
	}
	return os.Setenv(name, text) == nil
}

func (s *Session) noteSecrets(path string, keys []string) {
	for _, key := range keys {
		s.leftOut = append(s.leftOut, key+" in "+sandbox.ShortenHome(path))
	}
}

// addSettings gives the sandbox each settings file, in the place of the policy's of that path.
func (s *Session) addSettings(c *sandbox.Contents, placeholders map[string]string, r *record) {
	for _, f := range s.files {
		i := slices.IndexFunc(c.Home, func(file sandbox.HomeFile) bool { return file.Path == f.Path })
		var policyFile sandbox.HomeFile
		if i >= 0 {
			policyFile = c.Home[i]
		}
		s.cleanOwn(f, c.Redact, placeholders)
		if len(f.Set)+len(f.Defaults) > 0 && s.Layout.ShowsHostFile(f.Path) {
			s.NoticeOnce(fmt.Sprintf("the command may not work, since ~/%s is shared and so lacks the settings "+
				"that it needs here; use the profile without sharing that", f.Path))
		}
		merged, err := s.merge(f, policyFile, r)
		var content []byte
		if err == nil {
			f.given = merged
			content, err = f.encodeFile(merged)
		}
		file := sandbox.HomeFile{Path: f.Path, Content: content, Replace: true}
		switch {
		case errors.Is(err, errUnchanged):
		case err != nil:
			s.Notice(fmt.Sprintf("the profile does not apply to ~/%s: %v", f.Path, err))
		case i >= 0:
			c.Home[i] = file
			continue
		case len(merged) > 0 || s.KeepsHome:
			c.Home = append(c.Home, file)
		}
		// A kept file that is damaged stays as it is.
		if i >= 0 {
			c.Home[i].Replace = false
		}
	}
}

// cleanOwn replaces the brokered secrets in the user's values with their placeholders, and removes the others.
func (s *Session) cleanOwn(f *settingsFile, redactBrokered func(string) string, placeholders map[string]string) {
	var toMarks, fromMarks []string
	for _, variable := range slices.Sorted(maps.Keys(placeholders)) {
		toMarks = append(toMarks, placeholders[variable], placeholderMark(variable))
		fromMarks = append(fromMarks, placeholderMark(variable), placeholders[variable])
	}
	// A placeholder looks like a secret, and a mark does not.
	f.own = tree.MapStrings(f.own, redactBrokered)
	f.own = tree.MapStrings(f.own, strings.NewReplacer(toMarks...).Replace)
	removeNetworkVariables(f.own, f.Format == tree.Dotenv)
	s.noteSecrets(s.hostPath(f.Path), redact.Settings(f.own, f.Format == tree.Dotenv))
	f.own = tree.MapStrings(f.own, strings.NewReplacer(fromMarks...).Replace)
}

// removeNetworkVariables removes the proxies and trust stores of the host, which would lead a client away from
// the gateway.
func removeNetworkVariables(t tree.Tree, isEnv bool) {
	for name, value := range t {
		isProxy := strings.HasSuffix(strings.ToUpper(name), "_PROXY")
		if child, ok := value.(tree.Tree); ok {
			removeNetworkVariables(child, name == "env")
		} else if isEnv && (isProxy || sandboxenv.Variables("/")[name] != "") {
			delete(t, name)
		}
	}
}

// errUnchanged says that a kept home's file needs no change.
var errUnchanged = errors.New("the file needs no change")

// merge returns what the sandbox's file is to have, and notes in the record what it was made from.
func (s *Session) merge(f *settingsFile, policyFile sandbox.HomeFile, r *record) (tree.Tree, error) {
	fromPolicy, err := f.decodeFile(policyFile.Content)
	if err != nil {
		return nil, fmt.Errorf("the policy's file of that name is not used: %w", err)
	}
	outside := tree.Overlay(f.own, fromPolicy, f.needed())
	if !s.KeepsHome {
		return s.finish(f, r.applyChoices(f, outside)), nil
	}
	kept, err := s.readKeptSettings(f)
	switch {
	case errors.Is(err, os.ErrNotExist):
		r.applyToKeptFile(f, nil, outside)
		if merged := s.finish(f, outside); len(merged) > 0 {
			return merged, nil
		}
		return nil, errUnchanged
	case err != nil:
		return nil, fmt.Errorf("%s is left as it is: %w", filepath.Join(s.KeptHome, f.Path), err)
	}
	merged := kept
	if !s.IsImplied && !f.isSkipped {
		merged = r.applyToKeptFile(f, kept, outside)
	}
	if policyFile.Replace {
		merged = tree.Overlay(merged, fromPolicy)
	}
	merged = s.finish(f, merged)
	if reflect.DeepEqual(merged, kept) {
		return nil, errUnchanged
	}
	return merged, nil
}

// finish adds the profile's own values.
func (s *Session) finish(f *settingsFile, t tree.Tree) tree.Tree {
	defaults := f.Defaults
	if s.IsHeadless {
		defaults = tree.Overlay(defaults, f.HeadlessDefaults)
	}
	return tree.Overlay(defaults, tree.Without(t, f.OmitValues), f.Set)
}

func (s *Session) readKeptSettings(f *settingsFile) (tree.Tree, error) {
	home, err := os.Open(s.KeptHome)
	if err != nil {
		return nil, err
	}
	defer home.Close()
	return readLeftSettings(home, f)
}

// readLeftSettings reads the file that a sandbox has left in a home.
func readLeftSettings(home *os.File, f *settingsFile) (tree.Tree, error) {
	const maxSize = 2 << 20
	file, err := openWithoutLinks(int(home.Fd()), f.Path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := readRegular(file, maxSize)
	if err != nil {
		return nil, err
	}
	return f.decodeFile(data)
}

// saveChoices records what the command has changed in the keys that are kept. Those of a run beside this one remain.
func (s *Session) saveChoices(home *os.File) {
	s.updateRecord(func(r *record) {
		for _, f := range s.files {
			if f.given == nil || len(f.Keep) == 0 {
				continue
			}
			// A file that the command has damaged or removed has no choices.
			if left, err := readLeftSettings(home, f); err == nil {
				r.addChoices(f, left)
			}
		}
	})
}
