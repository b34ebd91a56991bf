//go:build linux

package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// A gitGuard keeps a sandbox from making git run a program outside, by way of the
// repository at the top of a writable share. What it takes for a repository must
// not rest on anything that an earlier sandbox could have removed.
type gitGuard struct {
	files []string // to be frozen
	repos []string // git directories that must not get a commondir
	trees []string // working trees that must not turn into git directories
}

func (g *gitGuard) addShare(share string) error {
	dir := filepath.Join(share, ".git")
	switch info, err := os.Stat(dir); {
	case err == nil && info.IsDir():
		if !looksBare(share) {
			g.trees = append(g.trees, share)
		}
		return g.addRepository(dir)
	case err == nil:
		g.files = append(g.files, dir) // a pointer to a git directory
	case looksBare(share) || strings.HasSuffix(share, ".git") && exists(share, "config"):
		return g.addRepository(share)
	}
	return nil
}

func looksBare(dir string) bool {
	return exists(dir, "HEAD") && exists(dir, "objects") && exists(dir, "refs")
}

var worktreeSetting = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^\s*worktree = "?(.*?)"?$`) })

func (g *gitGuard) addRepository(dir string) error {
	if exists(dir, "commondir") {
		return fmt.Errorf("%s/commondir has git take its hooks from elsewhere, and a sandbox may have left it; look at it, and remove it", dir)
	}
	// Only what exists can be made read-only.
	makeLike(dir, "hooks", func(path string) error { return os.Mkdir(path, 0o755) })
	makeLike(dir, "config", func(path string) error { return os.WriteFile(path, nil, 0o644) })
	g.repos = append(g.repos, dir)
	for _, pattern := range []string{"hooks", "config", "config.worktree", "worktrees/*/commondir", "worktrees/*/config.worktree"} {
		found, _ := filepath.Glob(filepath.Join(escapeGlob.Replace(dir), pattern))
		g.files = append(g.files, found...)
	}
	return filepath.WalkDir(filepath.Join(dir, "modules"), func(path string, entry fs.DirEntry, err error) error {
		if os.IsNotExist(err) {
			return nil
		}
		config := filepath.Join(path, "config")
		if info, missing := os.Lstat(config); err != nil || !entry.IsDir() || missing != nil || !info.Mode().IsRegular() {
			return err
		}
		text, _ := os.ReadFile(config)
		if setting := worktreeSetting().FindSubmatch(text); setting != nil {
			g.files = append(g.files, filepath.Join(path, string(setting[1]), ".git"))
		}
		if err := g.addRepository(path); err != nil {
			return err
		}
		return fs.SkipDir
	})
}

// makeLike creates an entry, if there is none, for the owner of dir.
func makeLike(dir, name string, create func(path string) error) {
	if path := filepath.Join(dir, name); !exists(path) && create(path) == nil {
		if o, err := ownerOf(dir); err == nil {
			_ = os.Lchown(path, o.uid, o.gid)
		}
	}
}

// tidy deals with the ways round a read-only config that no mount can close. A
// new file commondir has git take its config and hooks from another directory,
// and git takes a working tree for the repository if .git is spoilt.
func (g *gitGuard) tidy() (notices []string) {
	for _, dir := range g.repos {
		// The command must not be able to hide the file, or to keep it there.
		if info, err := os.Stat(dir); err == nil && info.Mode()&0o700 != 0o700 {
			_ = os.Chmod(dir, info.Mode()|0o700)
		}
		if path := filepath.Join(dir, "commondir"); exists(path) {
			outcome := "it was removed"
			if os.RemoveAll(path) != nil {
				outcome = "remove it before you use git there"
			}
			notices = append(notices, fmt.Sprintf("the command made %s, which would have git run hooks of its choice; %s", path, outcome))
		}
	}
	for _, tree := range g.trees {
		if looksBare(tree) || exists(tree, "HEAD") && exists(tree, "commondir") {
			notices = append(notices, fmt.Sprintf("the command made %s look like a git directory, with hooks of its choice; remove HEAD there before you use git", tree))
		}
	}
	return notices
}
