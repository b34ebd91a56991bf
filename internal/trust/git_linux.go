package trust

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/exeat/exeat/internal/gitconfig"
	"github.com/exeat/exeat/internal/workspace"
)

// This file detects content that a sandbox committed to a repository, and that git later checked out.

// couldHaveCommitted reports whether git may have taken the file, or a link on the way to it, from a
// repository that a sandbox could write. Its times are then those of the user's checkout, and its
// content may be the sandbox's.
func (l *ledger) couldHaveCommitted(f *snapshot) bool {
	if !f.isTraced {
		return false
	}
	for _, entry := range f.steps {
		if !entry.isLink {
			continue
		}
		target, _ := os.Readlink(entry.path) // Without it, the index's timestamp still decides.
		if l.couldHaveCheckedOut(entry.inode, []byte(target)) {
			return true
		}
	}
	return l.couldHaveCheckedOut(f.steps[len(f.steps)-1].inode, f.data)
}

// couldHaveCheckedOut is [ledger.couldHaveCommitted] for one file or link with that content.
func (l *ledger) couldHaveCheckedOut(n inode, content []byte) bool {
	// A file that is older than a share's first run cannot come from a commit that a sandbox made there.
	shares := slices.DeleteFunc(l.sharesAndRuns(), func(s *share) bool {
		return len(s.Intervals) == 0 || n.isOlderThan(s.Intervals[0])
	})
	if len(shares) == 0 {
		return false
	}
	git := gitconfig.SystemGit()
	r, ok := workspace.FindRepository(git, filepath.Dir(n.path))
	holdsRepository := func(s *share) bool { return within(r.CommonDir, s.Path) }
	if !ok || r.Top == "" || !slices.ContainsFunc(shares, holdsRepository) {
		return false
	}
	return r.MayHaveCheckedOut(git, n.path, content, n.modified)
}

// repositoryOf returns the directory with the commits of the working tree whose top is dir, or "" if it is none.
func repositoryOf(dir string) string {
	if _, err := os.Lstat(filepath.Join(dir, ".git")); err != nil {
		return ""
	}
	r, _ := workspace.RepositoryAt(gitconfig.SystemGit(), dir)
	return r.CommonDir
}
