//go:build linux

package sandbox

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// gitFiles lists what makes git run a program, in the repository of each
// writable share and in its submodules and worktrees.
func (l *Layout) gitFiles() []string {
	var files []string
	for _, s := range l.shares {
		dir := filepath.Join(s.end, ".git")
		switch info, err := os.Stat(dir); {
		case !s.writable:
			continue
		case err != nil:
			dir = s.end // which may be a bare repository
		case !info.IsDir():
			files = append(files, dir) // a pointer to a git directory
			continue
		}
		files = l.appendGitDir(files, dir)
	}
	return files
}

func (l *Layout) appendGitDir(files []string, dir string) []string {
	if !exists(dir, "HEAD") || !exists(dir, "objects") && !exists(dir, "commondir") {
		return files
	}
	// Only what exists can be made read-only.
	if !exists(dir, "commondir") {
		makeLike(dir, "hooks", func(path string) error { return os.Mkdir(path, 0o755) })
		makeLike(dir, "config", func(path string) error { return os.WriteFile(path, nil, 0o644) })
		l.repos = append(l.repos, dir)
	}
	for _, name := range []string{"hooks", "config", "config.worktree", "commondir"} {
		files = append(files, filepath.Join(dir, name))
	}
	for _, nest := range []string{"modules", "worktrees"} {
		_ = filepath.WalkDir(filepath.Join(dir, nest), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() || !exists(path, "HEAD") {
				return err
			}
			files = l.appendGitDir(files, path)
			return fs.SkipDir
		})
	}
	return files
}

// makeLike creates an entry, if there is none, for the owner of dir.
func makeLike(dir, name string, create func(path string) error) {
	if path := filepath.Join(dir, name); !exists(path) && create(path) == nil {
		if o, err := ownerOf(dir); err == nil {
			_ = os.Lchown(path, o.uid, o.gid)
		}
	}
}

// tidyGit undoes the one way round a read-only config that no mount can close:
// a new file commondir has git take its config and hooks from another directory.
func (l *Layout) tidyGit() (notices []string) {
	for _, dir := range l.repos {
		if path := filepath.Join(dir, "commondir"); exists(path) {
			outcome := "it was removed"
			if info, err := os.Stat(dir); err == nil {
				_ = os.Chmod(dir, info.Mode()|0o700)
			}
			if os.RemoveAll(path) != nil {
				outcome = "remove it before you use git there"
			}
			notices = append(notices, fmt.Sprintf("the command made %s, which would have git run hooks of its choice; %s", path, outcome))
		}
	}
	return notices
}

// gitConfig carries the user's name and e-mail address into the sandbox, at the
// level that any other setting overrides. It is nil if there are none.
func (l *Layout) gitConfig() []byte {
	// This runs unconfined, so not from a directory that a sandbox could write.
	git, err := exec.LookPath("git")
	if t, _ := follow(git); err != nil || !withinAny(t.end, systemDirs) || l.touchesWritable(t) {
		git = "/usr/bin/git"
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, git, "config", "--null", "--get-regexp", `^user\.(name|email)$`).Output()
	if err != nil {
		return nil
	}
	config := "[include]\n\tpath = /etc/gitconfig\n[user]\n"
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	for entry := range strings.SplitSeq(string(out), "\x00") {
		if key, value, ok := strings.Cut(entry, "\n"); ok {
			config += fmt.Sprintf("\t%s = \"%s\"\n", strings.TrimPrefix(key, "user."), escape.Replace(value))
		}
	}
	return []byte(config)
}
