package admin

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Claim reserves a task's id among the gateways that share a state directory,
// until release is called or this process dies.
func Claim(state, id string) (release func(), err error) {
	path := filepath.Join(state, socketDir, fmt.Sprintf("%x.id", sha256.Sum256([]byte(id))))
	for {
		file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
			if errors.Is(err, syscall.EWOULDBLOCK) {
				err = fmt.Errorf("a task with the id %q is running; end it, or pass another --id", id)
			}
			return nil, errors.Join(err, file.Close())
		}
		// The last holder may have removed the file between our two calls.
		locked, _ := file.Stat()
		if current, _ := os.Stat(path); os.SameFile(locked, current) {
			return func() { _, _ = os.Remove(path), file.Close() }, nil
		}
		_ = file.Close()
	}
}
