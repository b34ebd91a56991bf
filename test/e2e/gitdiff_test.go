//go:build linux

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// everydayGit has sessions of commands. Inside, each session is one exeat run, so a later one
// depends on what has lasted of the earlier ones.
var everydayGit = []string{`
	git status
	git st
	git last
	git log --graph --oneline --decorate --all
	git show --stat
	git rev-parse --show-toplevel --git-dir --git-common-dir --show-prefix
	git config user.email
	git config --global alias.st
	git ls-files
	git blame b.txt
	git grep -n more
	git describe --tags
	git shortlog -sn HEAD
	git remote -v
	git ls-remote origin
	git worktree list
	echo KEY=1 >.env.local; echo x >a.swp; mkdir scratch; echo x >scratch/x; git st --ignored
	git check-ignore -v .env.local
	git check-attr -a x.dat
	git switch -c topic
	echo 21 >>a.txt; echo new >new.txt; chmod +x b.txt; git diff
	git add -A
	git diff --cached --stat
	git commit -m topic
	git commit --amend --no-edit
	git log -1 --format='%ae %B'
	git push -u origin topic
	git config pull.ff only
	git remote add mirror https://git.test/lib
	git tag -a v2 -m two
	git notes add -m note`, `
	git branch -vv
	git mv new.txt renamed.txt && git commit -qm rename
	git push
	git push --tags
	git fetch --prune
	git fetch -q --no-tags mirror
	git pull
	git remote rename mirror library
	git branch -m topic renamed
	git switch tools
	cat .envrc policy.yaml; sleep 0.2; git st
	git switch main
	echo wip >>a.txt; git stash
	git stash list
	git stash pop
	git restore a.txt
	git rm -q b.txt && git reset --hard
	git cherry-pick renamed~1
	git revert --no-edit HEAD
	git reset --soft HEAD~2 && git st
	git switch -qc left && sed -i 1s/.*/left/ a.txt && git commit -qam left
	git switch -qc right main && sed -i 1s/.*/right/ a.txt && git commit -qam right
	git merge left`, `
	git st; head -8 a.txt
	git merge --abort
	git rebase left
	git checkout --theirs a.txt && git add a.txt && git rebase --continue
	git rebase -q --exec 'echo checked' main
	git commit -q --allow-empty --fixup HEAD && git rebase -qi --autosquash main
	git switch -q main && git merge --no-ff --no-edit right
	git format-patch -1 --stdout right >/tmp/$$.p && git switch -q --detach left && git am /tmp/$$.p; rm /tmp/$$.p
	git bisect start main main^ && git bisect reset main
	git branch -u origin/main right && git branch --unset-upstream renamed
	git branch -D left
	git push origin --delete topic
	git remote remove library
	git config --unset pull.ff
	git clean -fdx
	git archive HEAD | tar t
	git reflog -3
	git worktree prune -v
	git pack-refs --all
	git gc -q
	git fsck --no-dangling`,
}

// gitState prints all that a user could notice of ~/code and of the server afterwards.
const gitState = `cd ~/code
find . ../../served -name HEAD -not -path '*/logs/*' -not -path '*/refs/*' | sort | while read -r head; do
		dir=${head%/HEAD}; echo "in $dir:"; cat "$head"
		git --git-dir "$dir" config --local --list | sort
		git --git-dir "$dir" for-each-ref; git --git-dir "$dir" ls-files -st; ls "$dir/hooks" 2>/dev/null
	done 2>&1
	find . \( -name .git -o -name .bare \) -type d -prune -o -type f -printf '%p %m %s\n' | sort
	find . -name '*exeat*'`

// expectedNotices matches what Exeat rightly says in these sessions.
var expectedNotices = regexp.MustCompile(`(?m)^exeat: (\S+ has (gained|lost) |new commits change .vscode` +
	`|not using ./policy.yaml|\S*policy.yaml changed|what the command did:).*\n` +
	`|^  (pushed to|deleted from) git.test/.*\n`)

// transcript runs the sessions in a fresh copy of a layout, each with a prefix.
func transcript(l *lab.Lab, layout gitLayout, prefix string) string {
	l.Sh(0, "cd ..; rm -rf home/code served; cp -a pristine/code home; cp -a pristine/served .")
	var text strings.Builder
	for _, session := range append(slices.Clone(everydayGit), layout.extraSession) {
		script := gitEnvironment
		for _, command := range nonBlankLines(session) {
			script += fmt.Sprintf("cat <<'END'\n$ %s\nEND\n{ %[1]s; } 2>&1; echo \"status $?\"\n", command)
		}
		text.WriteString(l.Sh(0, "cd ~/code/"+layout.dir+"; "+prefix+` sh -c "$1"`, script))
		text.WriteString(l.Sh(0, gitState))
	}
	return text.String()
}

func TestGitIsTheSameInsideAndOutside(t *testing.T) {
	lab.Need(t, "git-lfs")
	for _, layout := range gitLayouts() {
		t.Run(layout.name, func(t *testing.T) {
			l := newWorkstation(t)
			l.Sh(0, "set -e; "+gitEnvironment+"mkdir ~/code; (cd ~/code; "+layout.setup+"); cd ..; mkdir pristine; "+
				"cp -a home/code served pristine")
			run := "exeat run --allow 'GET,POST git.test/**'"
			if layout.name == "LFS" {
				run += " --write ../large"
			}
			outside := transcript(l, layout, "")
			// Only the two conflicts fail, and commands of the layout's own that are meant to.
			if failures := strings.Count(outside, "\nstatus 1"); failures < 2 || failures > 4 {
				t.Fatalf("%d commands fail outside:\n%s", failures, outside)
			}
			l.Write("../outside.txt", outside)
			l.Write("../inside.txt", expectedNotices.ReplaceAllString(transcript(l, layout, run+" --"), ""))
			l.Sh(0, "diff -U4 ../outside.txt ../inside.txt")
		})
	}
}
