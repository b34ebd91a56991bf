//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// This file opens the ports on the sandbox's loopback that lead to the machine's. They are real listeners and
// not firewall rules, so a server in the sandbox finds such a port taken, as it would outside.

// listenOnLoopback runs in PID 1. It returns the listeners for each port: on 127.0.0.1, and on ::1 if the
// kernel has IPv6.
func listenOnLoopback(ports []uint16) (listeners [][]*os.File, err error) {
	for _, port := range ports {
		v4, err := listen(unix.AF_INET, unix.SOCK_STREAM, &unix.SockaddrInet4{
			Addr: [4]byte{127, 0, 0, 1},
			Port: int(port),
		})
		if err != nil {
			return nil, fmt.Errorf("cannot listen on localhost:%d in the sandbox: %w", port, err)
		}
		files := []*os.File{v4}
		v6, err := listen(unix.AF_INET6, unix.SOCK_STREAM, &unix.SockaddrInet6{
			Addr: netip.IPv6Loopback().As16(),
			Port: int(port),
		})
		if err == nil {
			files = append(files, v6)
		} else {
			_ = v6.Close()
		}
		listeners = append(listeners, files)
	}
	return listeners, nil
}

// sendListeners runs in PID 1. It sends one report for each group of listeners, and closes its own descriptors.
func sendListeners(listeners [][]*os.File) {
	for _, files := range listeners {
		sendReport(reportsFD, report{}, files...)
		closeAll(files)
	}
}

// receiveLoopbackListeners takes over the listeners for that many ports.
func (s *Sandbox) receiveLoopbackListeners(ports int) error {
	for range ports {
		_, files, err := receiveReport(s.reports)
		if err == nil && len(files) == 0 {
			err = errors.New("raise the limit on open files")
		}
		for _, file := range files {
			l, listenErr := net.FileListener(file)
			if listenErr == nil {
				s.Localhost = append(s.Localhost, l)
			}
			err = errors.Join(err, listenErr)
		}
		closeAll(files)
		if err != nil {
			return fmt.Errorf("cannot take over the sandbox's ports on localhost: %w", err)
		}
	}
	return nil
}
