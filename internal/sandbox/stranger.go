//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A sandbox that root starts runs as a stranger: a user who owns nothing on this
// machine. Without capabilities root could still read every file that is root's.
// ID-mapped mounts make the stranger the owner of the shares alone.

// strangerID is in a range that systemd and shadow leave unused, and differs for
// each gateway.
func strangerID() int { return 0x7000_0000 + os.Getpid() }

type owner struct{ uid, gid int }

func ownerOf(path string) (owner, error) {
	var info unix.Stat_t
	err := unix.Stat(path, &info)
	return owner{int(info.Uid), int(info.Gid)}, err
}

// openTrees mounts the sources of steps, which the stranger could not reach, and
// numbers them from firstFD. It fails where the kernel, the file system or our
// own rights do not allow ID-mapped mounts.
func openTrees(steps []step, firstFD int) (trees []*os.File, err error) {
	mappings := map[owner]*os.File{}
	defer func() {
		for _, mapping := range mappings {
			_ = mapping.Close()
		}
		if err != nil {
			closeAll(trees)
		}
	}()
	for i := range steps {
		s := &steps[i]
		if s.Kind != bind {
			continue
		}
		fd, err := cloneTree(s.Source)
		if err != nil {
			return trees, err
		}
		s.Tree, trees = firstFD+len(trees), append(trees, os.NewFile(uintptr(fd), s.Source))
		attributes := &unix.MountAttr{Propagation: unix.MS_PRIVATE}
		if s.Own {
			o, err := ownerOf(s.Source)
			if err == nil && mappings[o] == nil {
				mappings[o], err = newMapping(o)
			}
			if err != nil {
				return trees, err
			}
			attributes.Attr_set, attributes.Userns_fd = unix.MOUNT_ATTR_IDMAP, uint64(mappings[o].Fd())
		}
		if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attributes); err != nil {
			return trees, err
		}
	}
	return trees, nil
}

// newMapping returns a user namespace in which o is the stranger. Only a process
// can make one.
func newMapping(o owner) (*os.File, error) {
	idle := &exec.Cmd{Path: self, Args: []string{idleName}, Env: []string{}, SysProcAttr: &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: mappingFor(o.uid),
		GidMappings: mappingFor(o.gid),
	}}
	if _, err := idle.StdinPipe(); err != nil {
		return nil, err
	}
	if err := idle.Start(); err != nil {
		return nil, err
	}
	defer func() { _, _ = idle.Process.Kill(), idle.Wait() }()
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", idle.Process.Pid))
}

// mappingFor leaves other ids as they are. A file with an id that is not mapped
// could not even be removed.
func mappingFor(id int) []syscall.SysProcIDMap {
	stranger := strangerID()
	return slices.DeleteFunc([]syscall.SysProcIDMap{
		{ContainerID: id, HostID: stranger, Size: 1},
		{ContainerID: 0, HostID: 0, Size: min(id, stranger)},
		{ContainerID: id + 1, HostID: id + 1, Size: stranger - id - 1},
	}, func(m syscall.SysProcIDMap) bool { return m.Size <= 0 })
}

// publicCopy returns this program in a form that the stranger may run, or nil if
// it is in one already.
func publicCopy() (*os.File, error) {
	program, err := os.Open(self)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	if info, err := program.Stat(); err != nil || info.Mode()&0o005 == 0o005 {
		return nil, err
	}
	fd, err := unix.MemfdCreate(initName, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	clone := os.NewFile(uintptr(fd), initName)
	if _, err := io.Copy(clone, program); err != nil {
		return nil, errors.Join(err, clone.Close())
	}
	return clone, nil
}
