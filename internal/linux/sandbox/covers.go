//go:build linux

package sandbox

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/exeat/exeat/internal/workspace"
)

// This file plans the covers: it works out which files of the shares the sandbox sees with another content,
// or cannot write.

// copiesDir is where the sandbox has the private copies of git's configuration and hooks.
const copiesDir = workDir + "/git"

// covers are the mounts that lie over files of the shares.
type covers struct {
	// copiesSource is the host's directory that the sandbox sees at copiesDir.
	copiesSource string
	steps        []step
}

// addHidden checks and records a path of --hide.
func (l *Layout) addHidden(path string) error {
	t, err := resolvePath(path)
	if err != nil {
		return fmt.Errorf("--hide: %w", err)
	}
	if t.info == nil {
		return fmt.Errorf("--hide %s: there is no such file or directory", path)
	}
	for _, s := range l.shares {
		if within(s.real, t.real) {
			return fmt.Errorf("--hide %s would hide %s; name something inside that", path, s.name)
		}
	}
	if t.isDir() && len(l.trackedFiles(t.real)) > 0 {
		return fmt.Errorf("--hide %s: git tracks files in that directory, and would take them for deleted; "+
			"hide the files in it that hold secrets", path)
	}
	l.hidden = append(l.hidden, t.real)
	// A symbolic link to it must stay in place, or a later run would hide something else.
	l.pinned = append(l.pinned, t)
	return nil
}

// beginGuard records the state of the shares before the command can change them.
func (l *Layout) beginGuard() (*workspace.Guard, error) {
	o := workspace.Options{
		State:       l.spec.State,
		Dir:         l.dir,
		Home:        l.home.real,
		Git:         l.git,
		Settings:    l.gitSettings,
		Writable:    l.Writable(),
		Repository:  l.workingRepo,
		MayHoldKeys: l.spec.MayHoldKeys,
	}
	for _, s := range l.shares {
		if !s.writable {
			o.Readable = append(o.Readable, s.real)
		}
	}
	return workspace.Begin(o)
}

// KeyFiles lists the files that the sandbox would see and whose names pass [Spec.MayHoldKeys].
// It must be called before [Sandbox.Start].
func (s *Sandbox) KeyFiles() []string {
	s.preparing.Wait()
	if s.guard == nil {
		return nil
	}
	unseen := slices.Concat(s.layout.hidden, s.layout.secrets, s.layout.unshared)
	return slices.DeleteFunc(s.guard.KeyFiles(), func(path string) bool { return withinAny(path, unseen) })
}

// planCovers returns the covers, and adds to the contents what git needs to work with them.
func (l *Layout) planCovers(guard *workspace.Guard, c *Contents) (covers, error) {
	var planned covers
	replaced := map[string][]byte{}
	for path, text := range c.Replaced {
		if t, err := resolvePath(path); err == nil && t.info != nil && !withinAny(t.real, l.hidden) {
			replaced[t.real] = text
		}
	}
	for _, path := range l.hidden {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			planned.steps = append(planned.steps, step{Kind: stepEmptyDir, Path: path})
		} else if !withinAny(filepath.Dir(path), l.hidden) {
			replaced[path] = nil
		}
	}
	files := slices.Sorted(maps.Keys(replaced))
	tracked := l.trackedFiles(files...)
	for _, path := range files {
		text := replaced[path]
		if slices.Contains(tracked, path) {
			text = padLike(text, path)
		}
		planned.steps = append(planned.steps, step{Kind: stepFile, Path: path, Content: text})
	}
	for _, path := range l.uncommittedSettings(guard) {
		_, isReplaced := replaced[path]
		if !isReplaced && !withinAny(path, l.hidden) && l.canWrite(path) {
			planned.steps = append(planned.steps, step{Kind: stepReadOnly, Path: path})
		}
	}
	for _, s := range planned.steps {
		guard.Cover(s.Path)
	}
	covered := slices.Compact(slices.Sorted(slices.Values(slices.Concat(files, l.hidden))))
	planned.steps = append(planned.steps, l.coverInfoFiles(covered, tracked)...)
	l.addGitSettings(c, tracked)
	err := planned.addCopies(guard, l.gitDirs, c.Redact)
	return planned, err
}

// uncommittedSettings lists the settings files and policies that can be made read-only. A committed one
// cannot, since git must be able to replace it when it switches branches.
func (l *Layout) uncommittedSettings(guard *workspace.Guard) []string {
	paths := guard.TopSettings()
	for _, t := range l.readOnlyUnlessTracked {
		paths = append(paths, t.real)
	}
	committed := l.committedFiles(paths...)
	return slices.DeleteFunc(paths, func(path string) bool { return slices.Contains(committed, path) })
}

// padLike pads a text with line feeds to the size of a file. Git takes a file of another size for changed,
// without looking at its content.
func padLike(text []byte, path string) []byte {
	const maxPadding = 1 << 20
	info, err := os.Stat(path)
	if err != nil || info.Size() <= int64(len(text)) || info.Size() > maxPadding {
		return text
	}
	return slices.Concat(text, bytes.Repeat([]byte("\n"), int(info.Size())-len(text)))
}

// addCopies has the guard make private copies of each repository's configuration and hooks, and adds the
// steps that put them in the place of the real ones.
func (c *covers) addCopies(guard *workspace.Guard, gitDirs []string, redact func(string) string) error {
	copies, err := guard.MakeCopies(gitDirs, redact)
	if len(copies) > 0 {
		c.copiesSource = guard.CopiesDir()
	}
	for _, made := range copies {
		dir := filepath.Join(copiesDir, made.Name)
		// Git replaces its configuration by renaming, which it cannot do to a mount. It follows a link, though.
		if made.HasConfig {
			cover := step{Kind: stepSymlinkCover, Path: made.GitDir + "/config", Source: dir + "/config"}
			c.steps = append(c.steps, cover)
		}
		if made.HasHooks {
			c.steps = append(c.steps, step{Kind: stepBindInside, Path: made.GitDir + "/hooks", Source: dir + "/hooks"})
		}
	}
	return err
}
