//go:build linux

package sandbox

import "github.com/exeat/exeat/internal/workspace"

// separateHardLinks keeps the command from writing a file outside the shares through a hard link. It leaves
// the covered files as they are, since replacing one would take the cover off in every other sandbox.
func (l *Layout) separateHardLinks(guard *workspace.Guard, planned covers) error {
	var covered []string
	for _, s := range planned.steps {
		covered = append(covered, s.Path)
	}
	for _, t := range l.readOnly {
		covered = append(covered, t.real)
	}
	covered = append(covered, l.log.real)
	canWrite := func(path string) bool { return l.canWrite(path) && !withinAny(path, covered) }
	return guard.SeparateHardLinks(canWrite, func(text string) {
		if l.spec.Notice != nil {
			l.spec.Notice(text)
		}
	})
}
