package run

import (
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// shares lists the paths that the sandbox sees of the machine.
func (c Config) shares() []string {
	return slices.Concat([]string{"."}, c.Read, c.Write, c.ExposedSecrets)
}

// isShared reports whether a path, which has no symbolic links, is within a share.
func (c Config) isShared(path string) bool { return isWithinAny(c.shares(), path) }

func isWithinAny(dirs []string, path string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		_, isWithin := relativeTo(dir, path)
		return isWithin
	})
}

// relativeTo returns path, which has no symbolic links, relative to dir. It reports whether path is within dir.
func relativeTo(dir, path string) (string, bool) {
	if !filepath.IsAbs(dir) {
		working, _ := unix.Getwd() // If it is gone, sandboxSpec refuses the run.
		dir = working + "/" + dir
	}
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "", false
	}
	relative, err := filepath.Rel(dir, path)
	return relative, err == nil && filepath.IsLocal(relative)
}

// shortPath returns a path relative to the working directory, if it lies below that and would not pass for a flag.
func shortPath(path string) string {
	if relative, isWithin := relativeTo(".", path); isWithin && relative[0] != '-' {
		return relative
	}
	return path
}
