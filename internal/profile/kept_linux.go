package profile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/linux/sandbox"
)

// This file handles the project's kept home. Sandboxes write there, so no symbolic link in it is ever followed.

// addKept makes the kept paths in the project's kept home, and has them mounted unless the sandbox gets all of that.
func (s *Session) addKept(c *sandbox.Contents) {
	home, err := os.Open(s.KeptHome)
	if err != nil {
		s.Notice("history and caches are not kept: " + err.Error())
		return
	}
	defer home.Close()
	for _, kept := range s.profile.Keep {
		path := strings.TrimSuffix(kept, "/")
		err := createKept(int(home.Fd()), kept)
		switch {
		case s.KeepsHome:
		case err != nil:
			s.Notice(fmt.Sprintf("~/%s is not kept: %v; remove that from %s", path, err, s.KeptHome))
		default:
			c.Kept = append(c.Kept, path)
		}
	}
	c.KeptIn = s.KeptHome
}

// createKept makes a file below dir, or a directory if the path ends in a slash, unless it exists.
func createKept(dir int, path string) error {
	name, rest, isDir := strings.Cut(path, "/")
	kind := uint32(unix.S_IFREG)
	var err error
	if isDir {
		kind = unix.S_IFDIR
		err = unix.Mkdirat(dir, name, 0o700)
	} else {
		err = unix.Mknodat(dir, name, kind|0o600, 0)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("cannot make %s: %w", name, err)
	}
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("cannot open %s: %w", name, err)
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil || info.Mode&unix.S_IFMT != kind {
		return fmt.Errorf("an earlier run has put a link or another kind of file at %s", name)
	}
	if rest == "" {
		return nil
	}
	return createKept(fd, rest)
}

// isKept reports whether a path of the home is one that the profile keeps, or lies below one.
func (p *Profile) isKept(path string) bool {
	return slices.ContainsFunc(p.Keep, func(kept string) bool {
		return path == kept || (strings.HasSuffix(kept, "/") && strings.HasPrefix(path, kept))
	})
}

// removeKept removes a file from the kept home. It does its best, since a copy that stays harms nothing.
func (s *Session) removeKept(path string) {
	home, err := os.Open(s.KeptHome)
	if err != nil {
		return
	}
	defer home.Close()
	dir, err := openWithoutLinks(int(home.Fd()), filepath.Dir(path))
	if err != nil || !filepath.IsLocal(path) {
		return
	}
	defer dir.Close()
	_ = unix.Unlinkat(int(dir.Fd()), filepath.Base(path), 0)
}

// openWithoutLinks opens a path, relative to dir, that must have no symbolic link. A named pipe does not block it.
func openWithoutLinks(dir int, path string) (*os.File, error) {
	fd, err := unix.Openat2(dir, path, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if errors.Is(err, unix.ELOOP) {
		return nil, errors.New("its path has a symbolic link")
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// readRegular reads a regular file of at most limit bytes.
func readRegular(file *os.File, limit int64) ([]byte, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("it is not a plain file of at most %d MiB", limit>>20)
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(file, data)
	return data, err
}
