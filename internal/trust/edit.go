package trust

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/exeat/exeat/internal/safetext"
)

// This file changes a policy for the user, while a sandbox may be able to write its directory.

// An Edit is a change to a policy.
type Edit struct {
	Path string
	// IsNamed says that the user has named the file, which then must exist and need only be accepted. Any other
	// must be trusted, and is created if it is missing from the working directory.
	IsNamed bool
	// Change returns the new content. It gets nil for a file that is missing.
	Change func(content []byte) ([]byte, error)
}

// Edit replaces a policy with a changed version, and trusts that. It refuses content that [Store.Read] or
// [Store.ReadTrusted] would, so it never trusts what a sandbox has written. Its errors are theirs.
func (s Store) Edit(e Edit) error {
	var refusal error
	// The lock keeps two runs from each losing the other's change.
	err := s.update(func(l *ledger) error {
		var written *snapshot
		written, refusal = l.edit(e)
		if refusal != nil {
			return nil
		}
		return s.markTrusted(l, Policy, written)
	})
	return errors.Join(refusal, err)
}

// edit makes the change, and returns the file as it is afterwards.
func (l *ledger) edit(e Edit) (*snapshot, error) {
	old, err := l.readForEdit(e)
	if err != nil {
		return nil, err
	}
	content, err := e.Change(old.data)
	if err != nil {
		return nil, err
	}
	dirPath, name := filepath.Split(e.Path)
	dir, err := os.OpenRoot(cmp.Or(dirPath, "."))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	// A running sandbox may have swapped a directory on the path for a link since the file was read.
	if dirPath != "" && !old.isIn(dir) {
		return nil, &ChangedError{Path: e.Path}
	}
	if err := replaceFile(dir, name, content); err != nil {
		return nil, err
	}
	written, err := readFile(e.Path, maxFileSize)
	if err == nil && written.digest != digestOf(content) {
		err = &ChangedError{Path: e.Path}
	}
	return written, err
}

// readForEdit returns the file, if it may be edited. The snapshot is empty for one that is to be created.
func (l *ledger) readForEdit(e Edit) (*snapshot, error) {
	info, err := os.Lstat(e.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !e.IsNamed:
		return new(snapshot), nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is a link or a special file, which Exeat does not write", shown(e.Path))
	}
	f, err := readFile(e.Path, maxFileSize)
	if err != nil {
		return nil, err
	}
	shares := l.sharesAndRuns()
	for _, step := range f.steps {
		if step.isLink && slices.ContainsFunc(shares, func(s *share) bool { return s.canReplace(step) }) {
			const format = "a sandbox could have made the link %s, so Exeat does not write through it"
			return nil, fmt.Errorf(format, shown(step.path))
		}
	}
	r := l.observe(Policy, f)
	if r.Accepted != f.digest {
		return nil, &ChangedError{Path: e.Path}
	}
	// The edit is trusted, and would otherwise be a way around the review of a policy's commands.
	if r.Trusted != f.digest && (!e.IsNamed || runsCommands(e.Path, f.data)) {
		return nil, fmt.Errorf("%s %w; review it with: exeat trust", shown(e.Path), ErrNotTrusted)
	}
	return f, nil
}

// isIn reports whether dir is the directory in which the file was found.
func (f *snapshot) isIn(dir *os.Root) bool {
	opened, err := dir.Open(".")
	if err != nil {
		return false
	}
	defer opened.Close()
	status, err := statusOfFile(opened)
	if err != nil || !f.isTraced {
		return false
	}
	parents := f.steps[len(f.steps)-1].parents
	return parents[len(parents)-1].id == status.id
}

// replaceFile puts a new file in the place of name, with the same mode. Since it renames, it writes through no
// symbolic or hard link that has been put there. Package renameio cannot work within an open directory.
func replaceFile(dir *os.Root, name string, content []byte) error {
	mode := fs.FileMode(0o644)
	if info, err := dir.Lstat(name); err == nil && info.Mode().IsRegular() {
		mode = info.Mode().Perm()
	}
	draft := "." + name + "." + rand.Text()
	file, err := dir.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	err = errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
	if err == nil {
		err = dir.Rename(draft, name)
	}
	if err != nil {
		_ = dir.Remove(draft)
	}
	return err
}

func shown(path string) string { return safetext.Text(path, maxShownPath) }
