//go:build linux

package workspace

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/lazy"
)

// This file reads, creates and renames files in the shares. It works relative to open directories and follows
// no symbolic link, since the sandbox may change any path meanwhile. For that reason it cannot use a library
// for atomic writes, which would go by path.

// DisarmedSuffix ends the name of a file that was set aside. If that name is taken, a random part follows it.
const DisarmedSuffix = ".exeat-disarmed"

var disarmedName = lazy.Regexp(`\.exeat-disarmed(-[a-z2-7]{8})?$`)

func isDisarmed(name string) bool {
	return strings.Contains(name, DisarmedSuffix) && disarmedName().MatchString(name)
}

// maxContent bounds the files whose content is compared and can be put back.
const maxContent = 1 << 20

// A stamp identifies the state of a file, or of a directory's list of entries. No process can forge one.
type stamp struct {
	Inode   uint64
	Changed int64 // the ctime, in nanoseconds
}

func stampOf(info *unix.Stat_t) stamp { return stamp{Inode: info.Ino, Changed: info.Ctim.Nano()} }

// A version is the state of one file. The zero version is that of a file that does not exist.
type version struct {
	Mode    uint32
	Content []byte // or the target of a symbolic link
	Stamp   stamp
	// IsUnread says that the stamp stands for the content: the file is too large, or no regular one.
	IsUnread bool
}

func (v version) exists() bool    { return v.Mode != 0 }
func (v version) isLink() bool    { return v.Mode&unix.S_IFMT == unix.S_IFLNK }
func (v version) isText() bool    { return v.Mode&unix.S_IFMT == unix.S_IFREG && !v.IsUnread }
func (v version) isProgram() bool { return v.Mode&0o111 != 0 }

// equal compares two versions by type, execute permission and content, or by stamp if either was not read.
func (v version) equal(other version) bool {
	if v.IsUnread || other.IsUnread {
		return v.Stamp == other.Stamp
	}
	isSameKind := v.Mode&unix.S_IFMT == other.Mode&unix.S_IFMT && v.isProgram() == other.isProgram()
	return isSameKind && bytes.Equal(v.Content, other.Content)
}

// unread returns the version without its content.
func (v version) unread() version { return version{Mode: v.Mode, Stamp: v.Stamp, IsUnread: true} }

func textVersion(content []byte) version {
	return version{Mode: unix.S_IFREG | 0o644, Content: content}
}

// openNoSymlinks opens a path without following any symbolic link, so that the sandbox cannot lead the guard out of the
// shares.
func openNoSymlinks(path string, flags uint64) (int, error) {
	how := unix.OpenHow{Flags: flags | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	return unix.Openat2(unix.AT_FDCWD, path, &how)
}

// readVersion returns the current version of a file. That is the zero version if the file cannot be reached,
// and for a directory, which nothing loads as a file.
func readVersion(path string) version {
	fd, err := openNoSymlinks(path, unix.O_PATH)
	if err != nil {
		return version{}
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT == unix.S_IFDIR {
		return version{}
	}
	v := version{Mode: info.Mode, Stamp: stampOf(&info)}
	switch {
	case v.isLink():
		target := make([]byte, unix.PathMax)
		n, _ := unix.Readlinkat(fd, "", target)
		v.Content = bytes.Clone(target[:max(n, 0)])
		return v
	case v.isText() && info.Size <= maxContent:
		v.Content, err = readText(path)
		if err == nil {
			return v
		}
	}
	return v.unread()
}

// readText returns the content of a regular file of up to maxContent bytes. It does not wait on a named pipe.
func readText(path string) ([]byte, error) {
	fd, err := openNoSymlinks(path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, unix.EINVAL
	}
	text, err := io.ReadAll(io.LimitReader(file, maxContent+1))
	if len(text) > maxContent {
		return nil, unix.EFBIG
	}
	return text, err
}

// readLine returns the text of a file that holds one path, or "" if it cannot be read.
func readLine(path string) string {
	text, _ := readText(path)
	return strings.TrimRight(string(text), "\r\n")
}

// listDir returns the entries of a directory, or none if it cannot be read.
func listDir(dir string) []os.DirEntry {
	fd, err := openNoSymlinks(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), dir)
	defer file.Close()
	entries, _ := file.ReadDir(-1) // The tree's scan reports a directory that cannot be read.
	return entries
}

// A parentDir is the open directory of a file that the guard changes, with the file's name.
type parentDir struct {
	dir  int
	name string
	info unix.Stat_t // of the directory, as it was found
}

// openParent opens the directory of path, and lifts a write protection that the sandbox has put on
// it. The caller must close it.
func openParent(path string) (*parentDir, error) {
	dir, err := openNoSymlinks(filepath.Dir(path), unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	p := &parentDir{dir: dir, name: filepath.Base(path)}
	if err := unix.Fstat(dir, &p.info); err != nil {
		return nil, errors.Join(err, unix.Close(dir))
	}
	if p.info.Mode&0o200 == 0 {
		// If this fails, so does the write that follows.
		_ = unix.Fchmod(dir, p.info.Mode|0o200)
	}
	return p, nil
}

// close puts back the write protection that openParent has lifted, as far as it can, and closes the
// directory.
func (p *parentDir) close() {
	if p.info.Mode&0o200 == 0 {
		_ = unix.Fchmod(p.dir, p.info.Mode)
	}
	_ = unix.Close(p.dir)
}

// create makes a new entry with a version. It belongs to the owner of the directory.
func (p *parentDir) create(name string, v version) error {
	if v.isLink() {
		if err := unix.Symlinkat(string(v.Content), p.dir, name); err != nil {
			return err
		}
	} else if err := p.createFile(name, v); err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		// Root in a user namespace may lack the owner's number, and the file then stays root's.
		_ = unix.Fchownat(p.dir, name, int(p.info.Uid), int(p.info.Gid), unix.AT_SYMLINK_NOFOLLOW)
	}
	return nil
}

// createFile writes a new regular file, and tries to remove it after a failure.
func (p *parentDir) createFile(name string, v version) error {
	fd, err := unix.Openat(p.dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	_, err = file.Write(v.Content)
	err = errors.Join(err, file.Chmod(os.FileMode(v.Mode&0o777)), file.Close())
	if err != nil {
		_ = unix.Unlinkat(p.dir, name, 0)
	}
	return err
}

// freeName returns an unused name under which the entry can be set aside.
func (p *parentDir) freeName() string {
	const maxStem = 200
	name := p.name[:min(len(p.name), maxStem)] + DisarmedSuffix
	var info unix.Stat_t
	if unix.Fstatat(p.dir, name, &info, unix.AT_SYMLINK_NOFOLLOW) == nil {
		name += "-" + strings.ToLower(rand.Text()[:8])
	}
	return name
}

// moveAside renames a file, puts another version in its place unless that is the zero one, and
// returns the file's new path. With an error, that path is empty if the file has not moved.
func moveAside(path string, replacement version) (aside string, err error) {
	p, err := openParent(path)
	if err != nil {
		return "", err
	}
	defer p.close()
	name := p.freeName()
	aside = filepath.Join(filepath.Dir(path), name)
	canRestore := replacement.isText() || replacement.isLink()
	// With an exchange, no reader finds the file missing. Not every file system has one.
	if canRestore && p.exchange(name, replacement) {
		p.dropExecutable(name)
		return aside, nil
	}
	if err := unix.Renameat(p.dir, p.name, p.dir, name); err != nil {
		return "", err
	}
	p.dropExecutable(name)
	if canRestore {
		err = p.create(p.name, replacement)
	}
	return aside, err
}

// exchange creates replacement under a name, and swaps it with the entry in one step. It reports whether that
// worked.
func (p *parentDir) exchange(name string, replacement version) bool {
	if err := p.create(name, replacement); err != nil {
		return false
	}
	if err := unix.Renameat2(p.dir, p.name, p.dir, name, unix.RENAME_EXCHANGE); err != nil {
		_ = unix.Unlinkat(p.dir, name, 0) // If it stays, the caller renames the entry over it.
		return false
	}
	return true
}

// moveLinkAside is moveAside for a symbolic link. Git could be led to write through it under any
// name, so what is set aside is a plain file that holds its target.
func moveLinkAside(path string, link, replacement version) (aside string, err error) {
	p, err := openParent(path)
	if err != nil {
		return "", err
	}
	defer p.close()
	name := p.freeName()
	saveErr := p.create(name, textVersion(link.Content))
	if err := unix.Unlinkat(p.dir, p.name, 0); err != nil {
		return "", err
	}
	if replacement.isText() || replacement.isLink() {
		err = p.create(p.name, replacement)
	}
	return filepath.Join(filepath.Dir(path), name), errors.Join(saveErr, err)
}

// moveOut is moveAside for a file that the sandbox must not read: its version goes into dir.
func moveOut(path string, now, replacement version, dir string) (aside string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	aside, err = saveAside(filepath.Join(dir, filepath.Base(path)), now)
	if err != nil {
		return "", err
	}
	return aside, replaceAt(path, replacement)
}

// moveUp moves a directory to the top of its share, and returns where.
func moveUp(path, root string) (string, error) {
	from, err := openParent(path)
	if err != nil {
		return "", err
	}
	defer from.close()
	to, err := openParent(filepath.Join(root, "too-deep"))
	if err != nil {
		return "", err
	}
	defer to.close()
	// Moving a directory rewrites its ".." entry, so it must be writable. If this fails, so does the rename.
	if self, err := openNoSymlinks(path, unix.O_PATH|unix.O_DIRECTORY); err == nil {
		_ = unix.Chmod(descriptorPath(self), 0o700)
		_ = unix.Close(self)
	}
	name := to.freeName()
	return filepath.Join(root, name), unix.Renameat(from.dir, from.name, to.dir, name)
}

// dropExecutable removes a file's execute permission where it can, since some hooks run every program in a
// directory.
func (p *parentDir) dropExecutable(name string) {
	fd, err := unix.Openat(p.dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	// A file with another name too may be one of the project's programs.
	if unix.Fstat(fd, &info) == nil && info.Nlink == 1 && info.Mode&unix.S_IFMT == unix.S_IFREG {
		_ = unix.Fchmod(fd, info.Mode&0o666)
	}
}

// saveAside stores beside path a version that was never installed there, and returns where. For a link it
// stores the target.
func saveAside(path string, v version) (string, error) {
	v.Mode = unix.S_IFREG | v.Mode&0o644
	if aside := path + DisarmedSuffix; readVersion(aside).equal(v) {
		return aside, nil
	}
	p, err := openParent(path)
	if err != nil {
		return "", err
	}
	defer p.close()
	name := p.freeName()
	return filepath.Join(filepath.Dir(path), name), p.create(name, v)
}

// createAt makes a file that does not exist yet.
func createAt(path string, v version) error {
	p, err := openParent(path)
	if err != nil {
		return err
	}
	defer p.close()
	return p.create(p.name, v)
}

// replaceAt puts a version in the place of a file, in one step.
func replaceAt(path string, v version) error {
	p, err := openParent(path)
	if err != nil {
		return err
	}
	defer p.close()
	draft := p.freeName()
	if err := p.create(draft, v); err != nil {
		return err
	}
	return unix.Renameat(p.dir, draft, p.dir, p.name)
}
