//go:build linux

package e2e

import (
	"testing"

	"github.com/exeat/exeat/test/lab"
)

func TestALocalCloneCannotChangeItsOriginal(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Sh(0, `set -e; git init -q original; cd original; echo a >a; git add a
		git -c user.name=a -c user.email=a@b commit -qm a; git clone -q . ../clone
		test -n "$(find .git/objects -type f -links 2)"`)
	const overwrite = `find .git/objects -type f | while read f; do chmod u+w $f; echo broken >$f; done`
	out := l.Sh(0, `set -e; cd clone; exeat run -- sh -ec 'git fsck; `+overwrite+`'
		grep -rq broken .git/objects; git -C ../original fsck`)
	has(t, out, "copying 3 files, so that the command cannot change their hard links elsewhere")
}
