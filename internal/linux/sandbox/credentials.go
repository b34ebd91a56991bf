//go:build linux

package sandbox

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// This file leaves the user's credential files out of the shares.

// A Credential is a file or directory in which a tool keeps the user's credentials. It need not exist.
type Credential struct {
	Path string
	// Holds reports whether a file with that content has any. It is nil for one that has nothing else.
	Holds func(data []byte) bool
}

// credentialPlan says what becomes of [Spec.Credentials]. All its paths are real ones.
type credentialPlan struct {
	credentials []Credential
	// unshared are left out of read-only shares, also if they appear later.
	unshared []string
	// leftOut are the existing ones that a share would have shown.
	leftOut []string
}

// isSecret reports whether the credential must stay outside. In doubt it must.
func (c Credential) isSecret() bool {
	const maxSize = 8 << 20
	if c.Holds == nil {
		return true
	}
	file, err := os.OpenFile(c.Path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return !os.IsNotExist(err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return slices.ContainsFunc(filesBelow(c.Path), func(path string) bool {
			return Credential{Path: path, Holds: c.Holds}.isSecret()
		})
	}
	data, err := io.ReadAll(io.LimitReader(file, maxSize))
	return err != nil || len(data) == maxSize || c.Holds(data)
}

// filesBelow lists the regular files at and below a path.
func filesBelow(top string) (files []string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files = append(files, path)
		}
		return nil
	})
	return files
}

// A foundCredential is a credential with its real path, and the way there from the path that its tool uses.
type foundCredential struct {
	Credential
	way resolvedPath
}

func findCredentials(list func() []Credential) (found []foundCredential) {
	if list == nil {
		return nil
	}
	known := linkCache{}
	for _, c := range list() {
		if t, err := known.walk(c.Path); err == nil {
			found = append(found, foundCredential{Credential{Path: t.real, Holds: c.Holds}, t})
		}
	}
	return found
}

// addCredentials leaves each credential out of the shares that have it, unless the user has shared it on purpose.
func (l *Layout) addCredentials(found []foundCredential) error {
	var exposed []string
	for _, path := range l.spec.ReadSecrets {
		if t, err := resolvePath(path); err == nil {
			exposed = append(exposed, t.real)
		}
	}
	for _, c := range found {
		if withinAny(c.Path, exposed) {
			continue
		}
		l.credentials = append(l.credentials, c.Credential)
		overlaps := func(s share) bool { return within(c.Path, s.real) || within(s.real, c.Path) }
		if !slices.ContainsFunc(l.shares, overlaps) || withinAny(c.Path, l.hidden) || !c.isSecret() {
			continue
		}
		if within(l.dir, c.Path) {
			return fmt.Errorf("the working directory is part of %s, which holds credentials; use another", c.Path)
		}
		l.leaveOut(c.way, exposed)
	}
	return nil
}

// leaveOut keeps a path from the sandbox, apart from what the user has exposed below it.
func (l *Layout) leaveOut(t resolvedPath, exposed []string) {
	path := t.real
	t.info, _ = os.Stat(path)
	shares := len(l.shares)
	l.shares = slices.DeleteFunc(l.shares, func(s share) bool {
		return within(s.real, path) && !slices.Contains(exposed, s.real)
	})
	isShown := len(l.shares) < shares || (l.isShared(path) && t.info != nil)
	if isShown && !slices.Contains(l.leftOut, path) {
		l.leftOut = append(l.leftOut, path)
	}
	if _, isInWritable := l.writableAround(path); !isInWritable {
		l.unshared = append(l.unshared, path)
		return
	}
	// A writable directory cannot be rebuilt without the file, so that is covered like one of --hide.
	switch {
	case t.info == nil:
	case t.isDir() && len(l.trackedFiles(path)) > 0:
		l.hidden = append(l.hidden, filesBelow(path)...)
	case t.isDir() || t.isRegular():
		l.hidden = append(l.hidden, path)
	}
	// The links on the way to it must stay in place, or a later run would not find it.
	if t.info != nil {
		l.pinned = append(l.pinned, t)
	}
}

// LeftOut lists the credential files that a share would have shown.
func (l *Layout) LeftOut() []string { return l.leftOut }

// IsHidden reports whether a real path is one of [Spec.Hide], or lies below one.
func (l *Layout) IsHidden(path string) bool {
	return withinAny(path, l.hidden) && !withinAny(path, l.leftOut)
}

// IsSecret reports whether a real path is hidden, is the audit log, or is at or below one of [Spec.Secrets].
func (l *Layout) IsSecret(path string) bool {
	return withinAny(path, l.secrets) || l.IsHidden(path) || path == l.log.real
}

// IsCredential reports whether a real path is one of [Spec.Credentials] that holds any, or lies below one.
func (l *Layout) IsCredential(path string) bool {
	return slices.ContainsFunc(l.credentials, func(c Credential) bool { return within(path, c.Path) && c.isSecret() })
}

// HasSecretBelow reports whether a real path has a secret or a credential below it.
func (l *Layout) HasSecretBelow(dir string) bool {
	isBelow := func(path string) bool { return below(path, dir) }
	return slices.ContainsFunc(slices.Concat(l.secrets, l.hidden), isBelow) || len(l.credentialsBelow(dir)) > 0
}

// credentialsBelow lists the credentials that exist below dir.
func (l *Layout) credentialsBelow(dir string) (paths []string) {
	for _, c := range l.credentials {
		if below(c.Path, dir) && exists(c.Path) && c.isSecret() {
			paths = append(paths, c.Path)
		}
	}
	return paths
}

// isRebuilt reports whether s is a read-only share with credentials below it. Such a share is rebuilt from its
// other entries, since a cover would come off whenever a tool renews its token.
func (l *Layout) isRebuilt(s share) bool {
	return !s.writable && slices.ContainsFunc(l.unshared, func(path string) bool { return below(path, s.real) })
}
