package sandboxenv

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
)

// SigningSocket is the name of the socket through which a sandbox signs commits.
const SigningSocket = "signing.sock"

// ListenSigning makes the [SigningSocket] in dir, with the given mode. If mark is set, the env file there must
// contain it, as for [Update]. Closing the listener leaves the name, which a later task may have taken by then.
func ListenSigning(dir, mark string, mode os.FileMode) (*net.UnixListener, error) {
	root, err := openDir(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if mark != "" && !hasToken(root, mark) {
		return nil, fmt.Errorf("%s is not the task's export directory any more", dir)
	}
	opened, err := root.Open(".")
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	if runtime.GOOS == "linux" {
		// This leads to the directory that was checked, whatever a sandbox has done to its path since.
		dir = fmt.Sprint("/proc/self/fd/", opened.Fd())
	}
	_ = root.Remove(SigningSocket) // Usually there is none, and other faults fail the next call too.
	l, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, SigningSocket)})
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false)
	if err := root.Chmod(SigningSocket, mode); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}
