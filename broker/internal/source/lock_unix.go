//go:build unix

package source

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// tryLock takes a lock that lasts until the file is closed.
func tryLock(file *os.File) (bool, error) {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, err
}
