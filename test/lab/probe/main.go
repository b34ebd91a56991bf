//go:build linux

// Probe makes the system calls for which a shell has no command. Each argument, such as "tcp 192.0.2.1:80", is
// one call, and gets one line of output.
package main

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

func main() {
	for _, argument := range os.Args[1:] {
		kind, target, _ := strings.Cut(argument, " ")
		outcome := "ok"
		if err := try(kind, target); err != nil {
			outcome = err.Error()
		}
		fmt.Printf("%s: %s\n", argument, outcome)
	}
	servers.Wait()
}

func try(kind, target string) error {
	switch kind {
	case "tcp":
		return send(unix.SOCK_STREAM, 0, netip.MustParseAddrPort(target), []byte("probe\n"))
	case "udp":
		return send(unix.SOCK_DGRAM, 0, netip.MustParseAddrPort(target), []byte("probe"))
	case "icmp":
		echoRequest := []byte{8, 0, 0, 0, 0, 0, 0, 0}
		return send(unix.SOCK_DGRAM, unix.IPPROTO_ICMP, netip.AddrPortFrom(netip.MustParseAddr(target), 0), echoRequest)
	case "talk":
		return talk(target)
	case "sql":
		return query(target)
	case "cut":
		return cut(target)
	case "serve":
		return serve(target)
	case "flood":
		for range 1000 {
			_ = try("udp", target)
		}
		return nil
	case "unix":
		fd, _ := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		return unix.Connect(fd, &unix.SockaddrUnix{Name: target})
	case "raw":
		_, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_UDP)
		return err
	case "family":
		family, _ := strconv.Atoi(target)
		_, err := unix.Socket(family, unix.SOCK_STREAM, 0)
		return err
	case "keyring":
		_, err := unix.KeyctlGetKeyringID(unix.KEY_SPEC_PROCESS_KEYRING, true)
		return err
	case "io_uring":
		var parameters [120]byte
		_, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&parameters)), 0)
		if errno != 0 {
			return errno
		}
		return nil
	case "setid":
		_, err := unix.Open(target, unix.O_CREAT|unix.O_WRONLY, 0o4755)
		return err
	case "ptrace":
		return unix.PtraceSeize(1)
	}
	return fmt.Errorf("there is no try called %s", kind)
}

// talk sends one word, closes its half of the connection, and prints what comes back.
func talk(address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "probe")
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
	}
	_, err = io.Copy(os.Stdout, conn)
	return err
}

// cut resets the connection once the other side has spoken.
func cut(address string) error {
	conn, err := net.Dial("tcp", address)
	if tcp, ok := conn.(*net.TCPConn); ok {
		_, _ = tcp.Read(make([]byte, 64))
		_ = tcp.SetLinger(0)
		_ = tcp.Close()
	}
	return err
}

var servers sync.WaitGroup

// serve answers talk until the probe is killed.
func serve(address string) error {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	servers.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			heard, _ := io.ReadAll(conn)
			fmt.Fprintf(conn, "inside %s heard %s\n", address, heard)
			_ = conn.Close()
		}
	})
	return nil
}

// send connects a new socket, and writes data to it.
func send(kind, protocol int, to netip.AddrPort, data []byte) error {
	family := unix.AF_INET6
	address := unix.Sockaddr(&unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())})
	if to.Addr().Is4() {
		family = unix.AF_INET
		address = &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	fd, err := unix.Socket(family, kind, protocol)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_ = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &unix.Timeval{Sec: 1})
	if err := unix.Connect(fd, address); err != nil {
		return err
	}
	_, err = unix.Write(fd, data)
	return err
}
