//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/gitconfig"
)

// This file opens the socket through which the sandbox signs commits, and carries over the user's wish to sign.

// SignsCommits reports whether the working directory is in a repository where the user's git signs unasked.
func (l *Layout) SignsCommits() bool {
	return l.workingRepo.GitDir != "" && len(gitconfig.SignaturesOn(l.gitSettings())) > 0
}

// listenForSigning runs in PID 1. It returns the listener at path, or none if path is empty.
func listenForSigning(path string) ([][]*os.File, error) {
	if path == "" {
		return nil, nil
	}
	file, err := listen(unix.AF_UNIX, unix.SOCK_STREAM, &unix.SockaddrUnix{Name: path})
	if err != nil {
		return nil, fmt.Errorf("cannot make the socket for signing in the sandbox: %w", err)
	}
	return [][]*os.File{{file}}, nil
}

// receiveSigningListener takes over the listener at path, unless path is empty.
func (s *Sandbox) receiveSigningListener(path string) error {
	if path == "" {
		return nil
	}
	_, files, err := receiveReport(s.reports)
	defer closeAll(files)
	if err == nil && len(files) == 0 {
		err = errors.New("raise the limit on open files")
	}
	if err == nil {
		s.Signing, err = net.FileListener(files[0])
	}
	if err != nil {
		return fmt.Errorf("cannot take over the sandbox's socket for signing: %w", err)
	}
	return nil
}
