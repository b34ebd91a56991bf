//go:build linux

package workspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/safetext"
)

// This file replaces each file of the shares that has a hard link elsewhere by a copy. pnpm, Bun and uv link a
// project's files to their stores, and a local git clone links its objects to the original's. A sandbox that
// rewrote such a file would change what other projects run.

const (
	// maxSeparations is how often the shares are searched before another process counts as too busy in them.
	maxSeparations = 5
	// minSyncedSize is the size from which a copy is flushed to disk. Git too flushes packs, and no small objects.
	minSyncedSize = 1 << 20
	accessACL     = "system.posix_acl_access"
)

// errChanged says that another process has changed a file since the scan.
var errChanged = errors.New("the file has changed")

type fileID struct{ device, inode uint64 }

func idOf(info *unix.Stat_t) fileID { return fileID{device: info.Dev, inode: info.Ino} }

// A hardLink is one name of a file that has several.
type hardLink struct {
	name    string
	file    fileID
	count   uint64
	size    int64
	changed int64
}

// noteHardLink adds a regular file of the open directory d to its hard links, if a sandbox could write it.
func (d *directory) noteHardLink(fd int, name string) {
	var info unix.Stat_t
	if unix.Fstatat(fd, name, &info, unix.AT_SYMLINK_NOFOLLOW) != nil || info.Nlink < 2 {
		return
	}
	// An owner can make a file writable.
	if int(info.Uid) != os.Geteuid() && unix.Faccessat(fd, name, unix.W_OK, 0) != nil {
		return
	}
	d.hardLinks = append(d.hardLinks, hardLink{
		name:    name,
		file:    idOf(&info),
		count:   uint64(info.Nlink), //nolint:unconvert // Its type depends on the architecture.
		size:    info.Size,
		changed: info.Ctim.Nano(),
	})
	// The directory's stamp does not show a change to the file's other links.
	d.isStable = false
}

// A linkedFile is a file with the paths at which the sandbox could write it.
type linkedFile struct {
	hardLink // as it was first seen
	paths    []string
	// hasMoved says that the file changed during the scan, so one link may have been counted twice.
	hasMoved bool
}

// linkedElsewhere returns the files that have links apart from those that the sandbox can write. Links within
// the shares, such as Cargo's, give it nothing more.
func (t *tree) linkedElsewhere(canWrite func(path string) bool) []*linkedFile {
	type dirEntry struct {
		dir  uint64
		name string
		file fileID
	}
	var files []*linkedFile
	byID := map[fileID]*linkedFile{}
	seen := map[dirEntry]bool{}
	t.walk(func(d *directory) bool {
		for _, link := range d.hardLinks {
			path := d.path + "/" + link.name
			// A directory that is moved during the scan, or mounted twice, shows its entries twice.
			key := dirEntry{dir: d.stamp.Inode, name: link.name, file: link.file}
			if seen[key] || !canWrite(path) {
				continue
			}
			seen[key] = true
			f := byID[link.file]
			if f == nil {
				f = &linkedFile{hardLink: link}
				byID[link.file] = f
				files = append(files, f)
			}
			f.paths = append(f.paths, path)
			f.hasMoved = f.hasMoved || link.changed != f.changed
		}
		return true
	})
	return slices.DeleteFunc(files, func(f *linkedFile) bool { return !f.hasMoved && uint64(len(f.paths)) == f.count })
}

// SeparateHardLinks replaces by a copy each file that the sandbox could write and that has a hard link elsewhere.
// The function canWrite says whether the sandbox can write a path of the shares, and notify tells the user
// before the copying starts. After an error the command must not run.
func (g *Guard) SeparateHardLinks(canWrite func(path string) bool, notify func(string)) error {
	replaced, err := g.tree.separateHardLinks(canWrite, notify)
	if err != nil || len(replaced) == 0 {
		return err
	}
	for _, path := range replaced {
		// A stamp stands for the content of such a file, and the copy has another.
		if g.Baseline[path].IsUnread {
			g.Baseline[path] = readVersion(path).unread()
		}
	}
	return g.save()
}

// separateHardLinks returns the paths that it has tried to replace. It ends only when a scan finds no more, since
// another sandbox may be renaming files.
func (t *tree) separateHardLinks(canWrite func(path string) bool, notify func(string)) (paths []string, err error) {
	defer func() { t.findsHardLinks = false }()
	for round := 0; ; round++ {
		files := slices.DeleteFunc(t.linkedElsewhere(canWrite), (*linkedFile).isOnReadOnlyMount)
		if len(files) == 0 {
			return paths, nil
		}
		if round == maxSeparations {
			return nil, files[0].failure(errors.New("another process keeps changing such files"))
		}
		if err := checkSpace(files); err != nil {
			return nil, err
		}
		if round == 0 {
			notify(describeCopies(files))
		}
		for _, f := range files {
			if err := f.separate(); err != nil && !isRace(err) {
				return nil, f.failure(err)
			}
			paths = append(paths, f.paths...)
		}
		t.scan()
	}
}

// isRace reports whether an error comes from a change by another process.
func isRace(err error) bool {
	causes := []error{errChanged, unix.ENOENT, unix.ELOOP, unix.ENOTDIR}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// shownPath names the file in a message. A sandbox may have chosen the name.
func (f *linkedFile) shownPath() string { return safetext.Quote(safetext.Text(f.paths[0], maxDirPath)) }

func describeCopies(files []*linkedFile) string {
	first := files[0].shownPath()
	if len(files) == 1 {
		return "copying " + first + ", so that the command cannot change its hard links elsewhere"
	}
	return fmt.Sprintf("copying %d files, so that the command cannot change their hard links elsewhere; one is %s",
		len(files), first)
}

func (f *linkedFile) failure(cause error) error {
	return fmt.Errorf("%s has a hard link elsewhere that the command could change, and cannot be replaced by a copy: "+
		"%w; repair that, or share its directory with --read", f.shownPath(), cause)
}

func (f *linkedFile) isOnReadOnlyMount() bool {
	var system unix.Statfs_t
	return !slices.ContainsFunc(f.paths, func(path string) bool {
		return unix.Statfs(filepath.Dir(path), &system) != nil || system.Flags&unix.ST_RDONLY == 0
	})
}

// checkSpace returns an error if the copies would fill a disk.
func checkSpace(files []*linkedFile) error {
	needed := map[uint64]uint64{}
	for _, f := range files {
		needed[f.file.device] += uint64(f.size)
	}
	for _, f := range files {
		size, isUnchecked := needed[f.file.device]
		delete(needed, f.file.device)
		var system unix.Statfs_t
		// Some file systems report no size.
		if !isUnchecked || unix.Statfs(filepath.Dir(f.paths[0]), &system) != nil || system.Blocks == 0 {
			continue
		}
		if free := system.Bavail * uint64(system.Bsize); size > free {
			return f.failure(fmt.Errorf("such files need %d MiB, and the disk has %d MiB free", size>>20+1, free>>20))
		}
	}
	return nil
}

// separate makes one copy of the file, and puts it at each of the paths.
func (f *linkedFile) separate() error {
	var copied *os.File
	defer func() { _ = copied.Close() }() // It has only been flushed or linked since it was written.
	err := f.replace(f.paths[0], func(p *parentDir, draft string) (err error) {
		copied, err = f.copyTo(p, draft)
		return err
	})
	if err != nil {
		return err
	}
	for _, path := range f.paths[1:] {
		// If this fails, the next scan finds the path, and it gets a copy of its own.
		_ = f.replace(path, func(p *parentDir, draft string) error {
			return unix.Linkat(unix.AT_FDCWD, descriptorPath(int(copied.Fd())), p.dir, draft, unix.AT_SYMLINK_FOLLOW)
		})
	}
	return nil
}

func descriptorPath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

// replace has create make a draft beside path, and renames that to path if the file is still there.
func (f *linkedFile) replace(path string, create func(p *parentDir, draft string) error) error {
	p, err := openParent(path)
	if err != nil {
		return err
	}
	defer p.close()
	draft := ".exeat-copy-" + rand.Text()
	defer unix.Unlinkat(p.dir, draft, 0) //nolint:errcheck // It is gone unless something has failed.
	if err := create(p, draft); err != nil {
		return err
	}
	var now unix.Stat_t
	if unix.Fstatat(p.dir, p.name, &now, unix.AT_SYMLINK_NOFOLLOW) != nil || idOf(&now) != f.file {
		return errChanged
	}
	return unix.Renameat(p.dir, draft, p.dir, p.name)
}

// copyTo creates the draft with the content and attributes of the file, which is p's entry.
func (f *linkedFile) copyTo(p *parentDir, draft string) (*os.File, error) {
	fd, err := unix.Openat(p.dir, p.name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	source := os.NewFile(uintptr(fd), "the file")
	defer source.Close()
	var info, after unix.Stat_t
	if unix.Fstat(fd, &info) != nil || idOf(&info) != f.file || info.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, errChanged
	}
	// Another sandbox could write the draft before it gets such a mode.
	if info.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return nil, errors.New("it is set-user-ID or set-group-ID")
	}
	copyFD, err := unix.Openat(p.dir, draft, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	copied := os.NewFile(uintptr(copyFD), "the copy")
	_, err = io.CopyN(copied, source, f.size)
	if unix.Fstat(fd, &after) != nil || after.Size != f.size || after.Mtim != info.Mtim {
		return copied, errChanged
	}
	if err != nil {
		return copied, err
	}
	if err := copyAttributes(fd, copyFD, &info); err != nil {
		return copied, err
	}
	if f.size >= minSyncedSize {
		return copied, copied.Sync()
	}
	// A file server reports a full disk only when a descriptor is closed.
	duplicate, err := unix.FcntlInt(uintptr(copyFD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return copied, err
	}
	return copied, unix.Close(duplicate)
}

// copyAttributes gives a copy the owner, extended attributes, mode and times of its source.
func copyAttributes(source, copied int, info *unix.Stat_t) error {
	if err := unix.Fchown(copied, int(info.Uid), int(info.Gid)); err != nil {
		return fmt.Errorf("its owner and group cannot be kept: %w", err)
	}
	_ = unix.Fremovexattr(copied, accessACL) // The copy has one only if its directory has passed it on.
	names := readSized(func(buffer []byte) (int, error) { return unix.Flistxattr(source, buffer) })
	for name := range strings.SplitSeq(string(names), "\x00") {
		// The others are the system's to set.
		if name != accessACL && !strings.HasPrefix(name, "user.") {
			continue
		}
		value := readSized(func(buffer []byte) (int, error) { return unix.Fgetxattr(source, name, buffer) })
		if err := unix.Fsetxattr(copied, name, value, 0); err != nil {
			return fmt.Errorf("its extended attributes cannot be kept: %w", err)
		}
	}
	if err := unix.Fchmod(copied, info.Mode&0o7777); err != nil {
		return err
	}
	return unix.UtimesNano(descriptorPath(copied), []unix.Timespec{info.Atim, info.Mtim})
}

// readSized returns the result of a call that gives the size which it needs for an empty buffer. It returns
// nothing after an error.
func readSized(read func(buffer []byte) (int, error)) []byte {
	size, err := read(nil)
	if err != nil || size == 0 {
		return nil
	}
	buffer := make([]byte, size)
	size, _ = read(buffer)
	return buffer[:max(size, 0)]
}
