//go:build linux

package sandbox

import (
	"os"
	"path/filepath"
	"slices"
)

// addInParts shares the entries of a directory one by one, if its tool must be able to add others beside them.
// The directory itself is then part of the sandbox's own home. It reports false for any other directory.
func (s *toolSearch) addInParts(dir string) bool {
	var private []string
	switch {
	case !below(dir, s.home.real):
		return false
	case filepath.Base(dir) == ".rustup":
		// rustup installs the toolchain that a project pins.
		private = []string{"downloads", "tmp", "update-hashes"}
	case filepath.Base(dir) == "toolchains" && filepath.Base(filepath.Dir(dir)) == ".rustup":
	case dir == filepath.Clean(os.Getenv("PNPM_HOME")):
		// pnpm insists on the store's path, and must not get the store that the user's other projects install from.
		private = []string{"store"}
	default:
		return false
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		isLeftOut := slices.Contains(private, name) || slices.Contains(credentialFiles, name)
		// A link, as to a toolchain that the user has built, could lead anywhere.
		if !isLeftOut && entry.Type() != os.ModeSymlink {
			s.add(filepath.Join(dir, name))
		}
	}
	s.addLinksIn(dir, entries)
	return true
}

// addLinksIn recreates the symbolic links among a directory's entries, without sharing what they lead to.
func (s *toolSearch) addLinksIn(dir string, entries []os.DirEntry) {
	for _, entry := range entries {
		if entry.Type() != os.ModeSymlink {
			continue
		}
		if t, err := resolvePath(filepath.Join(dir, entry.Name())); err == nil {
			s.admit(t)
		}
	}
}
