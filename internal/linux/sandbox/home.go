//go:build linux

package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file furnishes the sandbox's home.

// A Furnishing is what a profile adds to the sandbox, beside files in the home.
type Furnishing struct {
	// Kept are paths of the home that are mounted, writable, from the same paths below the host's directory KeptIn.
	Kept   []string
	KeptIn string
	Mounts []HomeMount
	Links  []Link
	// AtExit, if set, gets the home when no process of the sandbox is left. Nothing is mounted below that.
	AtExit func(home *os.File)
}

// A HomeMount shows the host's file or directory Source, which has no links, read-only at a path of the home.
type HomeMount struct{ Path, Source string }

// A Link is a symbolic link in the sandbox.
type Link struct{ Path, Target string }

// Home returns the path of the sandbox's home.
func (l *Layout) Home() string { return l.home.real }

// Dir returns the working directory.
func (l *Layout) Dir() string { return l.dir }

// Repository returns the top of the working directory's repository, or else that directory.
func (l *Layout) Repository() string { return cmp.Or(l.workingRepo.Top, l.dir) }

// IsShared reports whether a path leads into a share.
func (l *Layout) IsShared(path string) bool {
	t, err := resolvePath(path)
	return err == nil && l.isShared(t.real)
}

// ShowsHostFile reports whether a path of the home is the host's in the sandbox, so that no [HomeFile] can go there.
func (l *Layout) ShowsHostFile(relative string) bool {
	path := filepath.Join(l.home.real, relative)
	return l.canWrite(path) || (l.isShared(path) && exists(path) && !withinAny(path, l.unshared))
}

// ShortenHome writes a path in the user's home with a tilde, for a message.
func ShortenHome(path string) string {
	home := filepath.Clean(os.Getenv("HOME"))
	if rest, ok := strings.CutPrefix(path, home+"/"); ok {
		return "~/" + rest
	}
	return path
}

// furnish adds the mounts and links of a profile. What the user has shared stays as it is.
func (b *builder) furnish(f Furnishing) {
	keptIn, _ := resolvePath(f.KeptIn) // The caller has made that directory.
	for _, kept := range f.Kept {
		path := filepath.Join(b.home.real, kept)
		if b.canMountAt(path) {
			source := filepath.Join(keptIn.real, kept)
			b.steps = append(b.steps, step{Kind: stepBind, Path: path, Source: source, Writable: true, AsOwner: true})
		}
	}
	for _, m := range f.Mounts {
		path := filepath.Join(b.home.real, m.Path)
		if !b.isVisible(path) {
			b.steps = append(b.steps, step{Kind: stepBind, Path: path, Source: m.Source, AsOwner: true})
		}
	}
	for _, link := range f.Links {
		isInUse := slices.ContainsFunc(b.steps, func(s step) bool { return within(s.Path, link.Path) })
		isInLink := b.stepProviding(link.Path).Kind == stepSymlink
		if !isInUse && !isInLink && !within(link.Path, link.Target) && !within(link.Target, link.Path) {
			b.addLinks([]step{{Kind: stepSymlink, Path: link.Path, Source: link.Target}})
		}
	}
}

// canMountAt reports whether a kept path can go there. It may cover a directory that came with a toolchain, but
// no mount point is ever created in a directory of the host.
func (b *builder) canMountAt(path string) bool {
	provider := b.stepProviding(path)
	if b.isShared(path) || provider.Kind == stepSymlink {
		return false
	}
	if provider.Kind == stepDirectory || !b.isVisible(path) {
		return true
	}
	t, err := resolvePath(path)
	return err == nil && t.real == path && t.isDir() && provider.Path != path
}

// addHomeFiles adds files to the sandbox's home, but never to a directory that is mounted from the user's
// own.
func (b *builder) addHomeFiles(files []HomeFile) {
	var added []step
	for _, file := range files {
		path := filepath.Join(b.home.real, file.Path)
		if b.stepProviding(path).Kind == stepDirectory || !b.isVisible(path) {
			added = append(added, step{
				Kind:      stepHomeFile,
				Path:      path,
				Content:   file.Content,
				Replace:   file.Replace,
				IsProgram: file.IsProgram,
			})
		}
	}
	b.steps = append(b.steps, added...)
}
