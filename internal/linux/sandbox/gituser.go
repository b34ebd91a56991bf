//go:build linux

package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/gitconfig"
	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/workspace"
)

// This file gives git in the sandbox the user's own settings, without their credentials.

// readGitSettings returns the settings that the user's git uses in the working directory.
func (l *Layout) readGitSettings() []gitconfig.Setting {
	settings, err := l.git.Effective(l.dir)
	if err != nil {
		// The repository's own file may be broken. If the user's is, git fails outside too.
		settings, _ = l.git.Effective("/")
	}
	return settings
}

// settingFileName matches the names of the user's files that a repository's own configuration may refer to.
// That configuration may have come with a download, and must not bring any other file into the sandbox.
var settingFileName = lazy.Regexp(`(?i)ignore|exclude|attributes|message|template|hooks`)

// settingPath returns the path that a key has as its value, and whether the key is set. The path is empty if
// it is relative, or if a repository has chosen it and it does not match settingFileName.
func (l *Layout) settingPath(key string) (path string, isSet bool) {
	for _, setting := range l.gitSettings() {
		if setting.Key != key {
			continue
		}
		path = gitconfig.ExpandPath(setting.Value, l.home.real)
		isSet = true
		isUsers := setting.Scope == gitconfig.System || setting.Scope == gitconfig.Global
		isFitting := key != "blame.ignorerevsfile" && settingFileName().MatchString(filepath.Base(path))
		if !filepath.IsAbs(path) || (!isUsers && !isFitting) {
			path = ""
		}
	}
	return path, isSet
}

// gitTools lists the files and directories that the user's settings have git read or run.
func (l *Layout) gitTools() []string {
	var paths []string
	for _, key := range []string{"core.hookspath", "init.templatedir", "commit.template", "blame.ignorerevsfile"} {
		if path, _ := l.settingPath(key); path != "" {
			paths = append(paths, path)
		}
	}
	return paths
}

// addGitSettings adds the user's settings to the contents. The list tracked has the covered files that git
// tracks.
func (l *Layout) addGitSettings(c *Contents, tracked []string) {
	if l.git == "" {
		return
	}
	var system, global []gitconfig.Entry
	for _, setting := range l.gitSettings() {
		isRepositorys := setting.File != "" && (!filepath.IsAbs(setting.File) || l.isShared(setting.File))
		switch {
		case setting.IsInclude():
		case setting.Scope == gitconfig.System:
			system = append(system, setting.Entry)
		case setting.Scope == gitconfig.Global || !isRepositorys:
			global = append(global, setting.Entry)
		}
		hasPassword := gitconfig.WithoutPassword(setting.Value) != setting.Value
		if hasPassword && c.Redact(setting.Value) == setting.Value {
			l.hint("the sandbox saw %s without its password; to use that, make it a credential of the policy",
				gitconfig.WithoutPassword(setting.Key))
		}
	}
	system, _ = workspace.ForSandbox(system, c.Redact)
	global, _ = workspace.ForSandbox(global, c.Redact)
	if c.SigningSocket != "" {
		global = append(global, gitconfig.SignaturesOn(l.gitSettings())...)
	}
	system = append(system, l.refuseAbsentWorktrees(c)...)
	system = append(system, keepCommittedVersions(tracked)...)
	// A kept or shared home has a .gitconfig of its own, which must not be replaced.
	if l.spec.KeptHome != "" || l.isShared(l.home.real+"/.gitconfig") {
		system = append(system, global...)
	} else if len(global) > 0 {
		c.Home = append(c.Home, HomeFile{Path: ".gitconfig", Content: gitconfig.Format(global)})
	}
	if c.Env["GIT_CONFIG_SYSTEM"] == "" {
		c.Env["GIT_CONFIG_SYSTEM"] = FilesDir + "/gitconfig"
		c.Files[FilesDir+"/gitconfig"] = gitconfig.Format(system)
	}
	if l.workingRepo.Top != "" && l.workingRepo.Top != l.dir {
		// The directories above may be on another mount, where git would stop looking for the repository.
		c.Env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "true"
	}
	l.addPatternFile(c, "core.excludesfile", "ignore", "*"+workspace.DisarmedSuffix+"*\n")
	l.addPatternFile(c, "core.attributesfile", "attributes", "")
}

// refuseAbsentWorktrees returns entries that stop git in a working tree that the sandbox does not see. They
// include an invalid file, whose name explains the failure.
func (l *Layout) refuseAbsentWorktrees(c *Contents) []gitconfig.Entry {
	const broken = FilesDir + "/" + notSharedMessage
	var entries []gitconfig.Entry
	for _, gitDir := range l.absentMainWorktrees() {
		if !strings.Contains(gitDir, "\n") {
			c.Files[broken] = []byte("[")
			key := "includeif.gitdir:" + escapeGlob.Replace(gitDir) + ".path"
			entries = append(entries, gitconfig.Entry{Key: key, Value: broken})
		}
	}
	return entries
}

// addPatternFile copies the user's file of ignore patterns or attributes, with more lines at its end.
func (l *Layout) addPatternFile(c *Contents, key, name, more string) {
	const maxSize = 1 << 20
	path, isSet := l.settingPath(key)
	source := path
	if !isSet {
		path = filepath.Join(l.home.real, ".config/git", name)
		source = filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), l.home.real+"/.config"), "git", name)
	}
	t, err := resolvePath(source)
	if path == "" || err != nil || l.isShared(path) {
		return
	}
	var text []byte
	isSafe := l.checkLinks("", t) == nil && !withinAny(t.real, slices.Concat(l.secrets, l.hidden))
	if isSafe && t.isRegular() && t.info.Size() <= maxSize {
		text, _ = os.ReadFile(t.real) // Git outside does without a file that it cannot read.
	}
	if more != "" {
		text = append(text, "\n"+more...)
	}
	switch {
	case len(text) == 0:
	case below(path, l.home.real):
		c.Home = append(c.Home, HomeFile{Path: path[len(l.home.real)+1:], Content: text, Replace: true})
	default:
		c.Files[path] = text
	}
}
