//go:build linux

package workspace

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/gitconfig"
)

// This file has the notices about what the sandbox did to the history and the index of the working directory.

// SigningAdvice says how to have the commits of a sandbox signed.
const SigningAdvice = `to sign them with an SSH key, add "signing: {from: {ssh_agent: KEY.pub}}" to the policy`

// readHead returns the commit that the working directory is at, or "".
func (g *Guard) readHead() string {
	// A repository with no commit has no HEAD to report on.
	printed, _ := g.Git.Output(nil, "--git-dir", g.options.Repository.GitDir, "rev-parse", "--revs-only", "HEAD")
	return strings.TrimSpace(string(printed))
}

// reportCommits adds a notice if new commits change loaded files, which a later checkout would put in place.
// It returns the new tips.
func (c *checker) reportCommits(last *inventory) []string {
	old := map[string]bool{}
	var revisions []string
	for _, tip := range c.Tips {
		old[tip] = true
		revisions = append(revisions, "^"+tip)
	}
	tips := slices.DeleteFunc(listTips(c.Git, last.gitDirs), func(tip string) bool { return old[tip] })
	if len(tips) == 0 {
		return nil
	}
	// A fresh clone has all its history in that list.
	const maxCommits = "--max-count=2000"
	changed := newHistory(c.Git, c.history.dir, tips).output(last.gitDirs, slices.Concat(tips, revisions),
		"log", "--stdin", "--ignore-missing", maxCommits, "-z", "-c", "--format=", "--name-only", "--no-renames",
		"--diff-filter=d")
	slices.Sort(changed)
	changed = slices.DeleteFunc(slices.Compact(changed), func(path string) bool { return !c.isLoadedPath(path) })
	if len(changed) > 0 {
		const format = "new commits change %s, which programs outside the sandbox load automatically; " +
			"read that before you, or a later run, check them out"
		c.report.add("commits", format, listOf(changed))
	}
	return tips
}

// reportRepository adds notices about unsigned commits, files that git could not write, and staged loaded
// files.
func (g *Guard) reportRepository(newTips []string) {
	isSigning := !g.IgnoresUnsigned && len(gitconfig.SignaturesOn(g.options.Settings())) > 0
	if isSigning && g.options.Repository.GitDir != "" && slices.Contains(newTips, g.readHead()) {
		g.report.add("unsigned", "commits made in the sandbox are not signed, since your key stays outside; %s",
			SigningAdvice)
	}
	if g.head != "" {
		g.reportUnwritten()
	}
	g.reportStaged()
}

// indexStamp returns the stamp of the working directory's index, which is zero if there is none.
func (g *Guard) indexStamp() stamp {
	var info unix.Stat_t
	if g.options.Repository.Top == "" || unix.Lstat(g.options.Repository.GitDir+"/index", &info) != nil {
		return stamp{}
	}
	return stampOf(&info)
}

// reportStaged adds a notice about loaded files in the index, which git restore or git stash would check out.
func (g *Guard) reportStaged() {
	if g.indexStamp() == g.index {
		return
	}
	// Before the first commit this fails, and then all is in the working tree too.
	printed, _ := g.Git.Output(nil, "--git-dir", g.options.Repository.GitDir, "-c", "core.fsmonitor=false",
		"diff-index", "--cached", "-z", "--name-only", "--diff-filter=d", "--ignore-submodules", "HEAD")
	staged := slices.DeleteFunc(splitFields(printed), func(path string) bool { return !g.isLoadedPath(path) })
	if len(staged) > 0 {
		const format = "a change to %s is staged; read it with git diff --cached, since programs outside load that " +
			"by themselves"
		g.report.add("staged", format, listOf(staged))
	}
}

// isLoadedPath reports whether a path in a commit is that of a loaded file.
func (c *checker) isLoadedPath(path string) bool {
	matches := func(loaded string, isDir bool) bool {
		loaded = "/" + filepath.Clean(loaded)
		return strings.HasSuffix("/"+path, loaded) || (isDir && strings.Contains("/"+path, loaded+"/"))
	}
	isProjectFile := func(f loadedFile) bool {
		return f.role == roleSettings && matches(f.path, strings.HasSuffix(f.path, "/"))
	}
	isNamed := func(n namedPath) bool {
		if n.Base == "" {
			return matches(strings.TrimSuffix(n.Path, "/_"), n.IsHooksDir)
		}
		return strings.HasSuffix(filepath.Join(n.Base, n.Path), "/"+path) && WithinAny(n.Base, c.Roots)
	}
	return slices.ContainsFunc(projectFiles, isProjectFile) || slices.ContainsFunc(c.Named, isNamed) ||
		strings.HasSuffix(path, workspaceSuffix)
}

// reportUnwritten adds a notice if HEAD has moved to a commit that differs outside the writable shares.
func (g *Guard) reportUnwritten() {
	head := g.readHead()
	if head == g.head || head == "" {
		return
	}
	top := g.options.Repository.Top
	changed := g.history.output(g.GitDirs, nil, "diff-tree", "-r", "-z", "--name-only", g.head, head)
	changed = slices.DeleteFunc(changed, func(path string) bool { return WithinAny(filepath.Join(top, path), g.Roots) })
	if len(changed) > 0 {
		const format = "the command checked out a commit that differs in %s, where it could not write; " +
			"git status shows those as changed until you git restore them. Next time add --write %s"
		g.report.add("unwritten", format, listOf(changed), g.report.displayPath(top))
	}
}
