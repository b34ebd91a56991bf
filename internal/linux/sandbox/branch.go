//go:build linux

package sandbox

import (
	"strings"

	"github.com/exeat/exeat/internal/projectfile"
)

// maxBranch bounds the name of a branch.
const maxBranch = 200

// Branch returns the branch that the working directory's repository is on now, or nothing. The sandbox can write
// any text there.
func (l *Layout) Branch() string {
	if !l.workingRepo.IsConfirmed {
		return ""
	}
	head := strings.TrimSpace(projectfile.Text(l.workingRepo.GitDir, "HEAD"))
	branch, isBranch := strings.CutPrefix(head, "ref: refs/heads/")
	// A repository that keeps its refs in a reftable has this name in the file, whatever its branch.
	if !isBranch || branch == ".invalid" || len(branch) > maxBranch {
		return ""
	}
	return strings.Clone(branch)
}
