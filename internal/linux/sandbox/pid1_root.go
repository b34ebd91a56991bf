//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// This file builds the sandbox's root file system from a list of steps. It runs in PID 1.

// safeMount are the flags of each new file system.
const safeMount = unix.MS_NOSUID | unix.MS_NODEV

// The directory workDir holds what is mounted over other files and, while the root is built, the host's root.
const (
	workDir  = "/.exeat"
	oldRoot  = workDir + "/root"
	emptyDir = workDir + "/empty"
)

func textPath(number int) string { return workDir + "/" + strconv.Itoa(number) }

// buildRoot replaces the root of the caller's mount namespace, and forbids the nested namespaces that could
// undo it. It reads the texts from the control pipe.
func (s *setup) buildRoot(control io.Reader) error {
	oldMask := unix.Umask(0o022)
	defer unix.Umask(oldMask)
	if err := receiveStepTrees(s.Steps); err != nil {
		return err
	}
	if err := enterEmptyRoot(); err != nil {
		return err
	}
	// In a user namespace of its own the command could give a file capabilities,
	// which on a file of root's would count outside.
	if s.ByRoot {
		if err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
			return err
		}
	}
	// In a mount namespace of its own the command could shed the mounts that pin
	// files. This is written last, since each cloneTree counts as one.
	nesting, err := os.OpenFile("/proc/sys/user/max_mnt_namespaces", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer nesting.Close()
	if err := storeTexts(s.Texts, control); err != nil {
		return fmt.Errorf("cannot write the sandbox's files: %w", err)
	}
	if err := applyAll(append(s.Steps, procAndSysCovers()...)); err != nil {
		return err
	}
	unmountErr := unix.Unmount(oldRoot, unix.MNT_DETACH)
	if err := errors.Join(unmountErr, unix.Rmdir(oldRoot)); err != nil {
		return fmt.Errorf("cannot leave this machine's root: %w", err)
	}
	s.privateMounts, err = clonePrivateMounts(s.Steps)
	if err != nil {
		return err
	}
	for _, top := range s.Stubs {
		if err := s.privateMounts.addStub(top); err != nil {
			return fmt.Errorf("cannot protect the worktree %s: %w; share it with --read", top, err)
		}
	}
	if _, err := nesting.WriteString("0"); err != nil {
		return err
	}
	return makeRootReadOnly(s.Steps)
}

// makeRootReadOnly makes the root, and each stepReadOnlyTmpfs, read-only. Their contents must be complete.
func makeRootReadOnly(steps []step) (err error) {
	readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	for _, step := range steps {
		if step.Kind == stepReadOnlyTmpfs {
			err = errors.Join(err, unix.MountSetattr(unix.AT_FDCWD, step.Path, 0, readOnly))
		}
	}
	return errors.Join(err, unix.MountSetattr(unix.AT_FDCWD, "/", 0, readOnly))
}

// receiveStepTrees receives the trees that the gateway has opened, and gives each to its step.
func receiveStepTrees(steps []step) (err error) {
	var sent []int
	for i := range steps {
		if !steps[i].Sent {
			continue
		}
		if len(sent) == 0 {
			sent, err = receiveTrees(dialsFD)
			if err != nil {
				return fmt.Errorf("cannot share %s: %w", steps[i].Source, err)
			}
		}
		steps[i].tree = sent[0]
		sent = sent[1:]
	}
	return nil
}

// storeTexts reads texts of the given sizes, and writes each to its textPath.
func storeTexts(sizes []int64, from io.Reader) error {
	buffer := make([]byte, 32<<10)
	for i, size := range sizes {
		file, err := os.OpenFile(textPath(i), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
		if err != nil {
			return err
		}
		n, err := io.CopyBuffer(onlyWriter{file}, io.LimitReader(from, size), buffer)
		if err == nil && n < size {
			err = io.ErrUnexpectedEOF
		}
		err = errors.Join(err, file.Close())
		if err != nil {
			return err
		}
	}
	return nil
}

func applyAll(steps []step) error {
	for _, s := range steps {
		err := s.apply()
		if errors.Is(err, unix.ELOOP) {
			return fmt.Errorf("cannot set up %s in the sandbox: a symbolic link is in its way; "+
				"if --keep-home kept that, remove it from the copy under homes in the state directory", s.Path)
		}
		if err != nil {
			return fmt.Errorf("cannot set up %s in the sandbox: %w", s.Path, err)
		}
	}
	return nil
}

// enterEmptyRoot makes a new tmpfs with /proc and /sys the root. The host's root is then at oldRoot.
func enterEmptyRoot() error {
	// The new root is first mounted over /dev. Any directory would do but /proc and /sys, which the
	// kernel wants to see before it mounts new ones.
	mountErr := unix.Mount("exeat", "/dev", "tmpfs", safeMount, "mode=0755")
	if err := errors.Join(mountErr, os.Chdir("/dev")); err != nil {
		return fmt.Errorf("cannot make the sandbox's root: %w", err)
	}
	err := errors.Join(
		os.Mkdir("proc", 0o555),
		os.Mkdir("sys", 0o555),
		unix.Mount("proc", "proc", "proc", safeMount|unix.MS_NOEXEC, ""),
	)
	if err != nil {
		return NamespaceError{fmt.Errorf("a new /proc: %w", err)}
	}
	// Programs get by without /sys.
	_ = unix.Mount("sysfs", "sys", "sysfs", safeMount|unix.MS_NOEXEC|unix.MS_RDONLY, "")
	mkdirErr := os.MkdirAll("."+oldRoot, 0o700)
	if err := errors.Join(mkdirErr, unix.PivotRoot(".", "."+oldRoot)); err != nil {
		return fmt.Errorf("cannot enter the sandbox's root: %w", err)
	}
	return os.Chdir("/")
}

// procAndSysCovers returns steps that leave only the sandbox's processes writable in /proc, and that hide the
// entries which only root may read or which list the user's keys.
func procAndSysCovers() []step {
	var steps []step
	if exists("/sys/firmware") {
		steps = append(steps, step{Kind: stepTmpfs, Path: "/sys/firmware"})
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || entry.Type() == os.ModeSymlink || entry.Name() == "1" {
			continue
		}
		path := "/proc/" + entry.Name()
		switch {
		case !entry.IsDir() && (!isPublic(info) || entry.Name() == "keys"):
			steps = append(steps, step{Kind: stepFile, Path: path})
		case entry.IsDir() || mayChange(info):
			steps = append(steps, step{Kind: stepReadOnly, Path: path})
		}
	}
	return steps
}

// mayChange reports false for a file that only its owner can write, if that is another user.
func mayChange(info os.FileInfo) bool {
	status, ok := info.Sys().(*syscall.Stat_t)
	return !ok || info.Mode()&0o022 != 0 || int(status.Uid) == os.Geteuid()
}

// apply carries out one step.
func (s step) apply() error {
	switch s.Kind {
	case stepSymlink:
		return s.makeSymlink()
	case stepDirectory:
		return makeDir(s.Path)
	case stepTmpfs, stepReadOnlyTmpfs:
		return mountNew(s.Path, "tmpfs", safeMount, "mode=0755")
	case stepTempDir:
		return mountNew(s.Path, "tmpfs", safeMount, "mode=1777")
	case stepDevpts:
		return mountNew(s.Path, "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0600")
	case stepFile, stepReadOnly:
		return bindReadOnly(s.coverSource(), s.Path)
	case stepEmptyDir:
		mkdirErr := makeDir(emptyDir)
		return errors.Join(mkdirErr, bindReadOnly(emptyDir, s.Path))
	case stepSymlinkCover:
		linkErr := unix.Symlink(s.Source, s.coverSource())
		return errors.Join(linkErr, bindReadOnly(s.coverSource(), s.Path))
	case stepBindInside:
		tree, err := cloneTree(s.Source)
		if err != nil {
			return err
		}
		return attach(tree, s.Path, unix.MOUNT_ATTR_NODEV)
	case stepHomeFile:
		return s.createHomeFile()
	case stepDevice:
		return s.bindFromHost(unix.MOUNT_ATTR_RDONLY)
	case stepBind:
		if !s.Writable {
			return s.bindFromHost(unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_RDONLY)
		}
		if err := s.bindFromHost(unix.MOUNT_ATTR_NODEV); err != nil {
			return err
		}
	}
	return pin(s.Path, s.Pins)
}

// makeSymlink creates the step's symbolic link, unless something is at its path already.
func (s step) makeSymlink() error {
	parent, err := openOrCreate(filepath.Dir(s.Path), true)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	err = unix.Symlinkat(s.Source, parent, filepath.Base(s.Path))
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

// bindFromHost mounts the step's source from the host. It opens one tree at a time, since holding them all would
// grow the table of descriptors, for which the kernel makes a process with threads wait tens of milliseconds.
func (s step) bindFromHost(attributes uint64) (err error) {
	if !s.Sent {
		s.tree, err = cloneTree(oldRoot + s.Source)
		if errors.Is(err, unix.ELOOP) {
			return fmt.Errorf("%s has just become a symbolic link", s.Source)
		}
		if err != nil {
			return err
		}
	}
	return attach(s.tree, s.Path, attributes)
}

// createHomeFile creates a writable file in the home. It keeps an existing one unless the step says to replace it.
func (s step) createHomeFile() error {
	parent, err := openOrCreate(filepath.Dir(s.Path), true)
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) {
		return nil // An earlier command has rearranged its kept home.
	}
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	if s.Replace {
		_ = unix.Unlinkat(parent, filepath.Base(s.Path), 0) // If the file stays, it is kept as it is.
	}
	mode := uint32(0o600)
	if s.IsProgram {
		mode = 0o700
	}
	fd, err := unix.Openat(parent, filepath.Base(s.Path), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), s.Path)
	_, err = file.Write(s.Content)
	return errors.Join(err, file.Close())
}

// pin makes entries of a share mount points, which cannot be renamed or removed. It then mounts over the
// share a copy of it that lacks those mounts. They still hold the entries in place, and files can still be
// moved in and out of a pinned directory, which they could not across mounts.
func pin(share string, entries []string) error {
	if len(entries) == 0 {
		return nil
	}
	plain, err := cloneTree(share)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if exists(entry) {
			if err := bindReadOnly(entry, entry); err != nil {
				return err
			}
		}
	}
	return attach(plain, share, 0)
}

func makeDir(path string) error {
	fd, err := openOrCreate(path, true)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// mountNew mounts a new file system of a kind at path.
func mountNew(path, kind string, flags uintptr, options string) error {
	if err := makeDir(path); err != nil {
		return err
	}
	return unix.Mount(kind, path, kind, flags, options)
}

func bindReadOnly(source, path string) error {
	tree, err := cloneTree(source)
	if err != nil {
		return err
	}
	return attach(tree, path, unix.MOUNT_ATTR_RDONLY)
}

// openNoSymlinks opens a path without following any symbolic link, so that a sandbox that runs beside this
// one cannot swap the path between its check and its use. If the last element is a link, it opens the link
// itself.
func openNoSymlinks(path string) (int, error) {
	return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
}

// cloneTree returns a detached copy of the mounts at and below path.
func cloneTree(path string) (int, error) {
	fd, err := openNoSymlinks(path)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	return unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
}

// attach mounts tree at path with the attributes and nosuid, and closes tree. It creates a missing mount
// point.
func attach(tree int, path string, attributes uint64) error {
	defer unix.Close(tree)
	var info unix.Stat_t
	err := errors.Join(
		unix.Fstat(tree, &info),
		unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
			&unix.MountAttr{Attr_set: attributes | unix.MOUNT_ATTR_NOSUID}),
	)
	if err != nil {
		return err
	}
	isDir := info.Mode&unix.S_IFMT == unix.S_IFDIR
	parent, err := openOrCreate(filepath.Dir(path), true)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	// Most mount points are new, and can then be given by name. No link is followed there.
	name := filepath.Base(path)
	if err := createEntry(parent, name, isDir); err == nil {
		return unix.MoveMount(tree, "", parent, name, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	point, err := openOrCreate(path, isDir)
	if err != nil {
		return err
	}
	defer unix.Close(point)
	return unix.MoveMount(tree, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// createEntry makes an empty directory or file in parent.
func createEntry(parent int, name string, isDir bool) error {
	if isDir {
		return unix.Mkdirat(parent, name, 0o755)
	}
	return unix.Mknodat(parent, name, unix.S_IFREG|0o444, 0)
}

// openOrCreate opens path without following links, and first creates it and its parents if they are missing.
func openOrCreate(path string, isDir bool) (int, error) {
	name := path
	if isDir {
		name = strings.TrimSuffix(path, "/") + "/."
	}
	fd, err := openNoSymlinks(name)
	if !errors.Is(err, unix.ENOENT) {
		return fd, err
	}
	parent, err := openOrCreate(filepath.Dir(path), true)
	if err != nil {
		return 0, err
	}
	defer unix.Close(parent)
	if err := createEntry(parent, filepath.Base(path), isDir); err != nil {
		return 0, err
	}
	return openNoSymlinks(name)
}
