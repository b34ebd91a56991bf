package trust

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/exeat/exeat/internal/safetext"
)

// This file follows symbolic links that no sandbox can have made.

// A LinkError says that a sandbox could have made or moved a symbolic link.
type LinkError struct{ Path string }

func (e *LinkError) Error() string {
	return fmt.Sprintf("a sandbox could have made the symbolic link %s; if it is yours, remove it and make it again",
		safetext.Text(e.Path, maxShownPath))
}

// Resolver returns a function that gives the real path of an absolute one. That fails with a [*LinkError] if the way
// has a link that a sandbox could have made. The caller must open the result without following any link.
func (s Store) Resolver() func(path string) (string, error) {
	load := sync.OnceValues(s.load)
	return func(path string) (string, error) {
		target, err := filepath.EvalSymlinks(path)
		if err != nil || target == path {
			return target, err
		}
		steps := trace(path)
		if len(steps) == 0 || steps[len(steps)-1].path != target {
			return "", &LinkError{Path: path}
		}
		l, err := load()
		if err != nil {
			return "", err
		}
		for i, entry := range steps {
			if entry.isLink && l.couldHaveMadeLink(&snapshot{steps: steps[:i+1], isTraced: true}) {
				return "", &LinkError{Path: entry.path}
			}
		}
		return target, nil
	}
}

// couldHaveMadeLink reports whether the link at the end of a path could be a sandbox's work, or come from its commit.
func (l *ledger) couldHaveMadeLink(f *snapshot) bool {
	link := f.steps[len(f.steps)-1]
	if !slices.ContainsFunc(l.sharesAndRuns(), func(s *share) bool { return s.canReplace(link) }) {
		return false
	}
	target, _ := os.Readlink(link.path) // Without it, the index's timestamp still decides.
	return l.couldHaveChanged(f, time.Time{}) || l.couldHaveCheckedOut(link.inode, []byte(target))
}
