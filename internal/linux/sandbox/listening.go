//go:build linux

package sandbox

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// ListeningPorts returns the TCP ports on which something listens in the sandbox, which must have started.
func (s *Sandbox) ListeningPorts() (ports []uint16) {
	for _, table := range []string{"tcp", "tcp6"} {
		ports = append(ports, listeningPortsIn(fmt.Sprintf("/proc/%d/net/%s", s.init.Process.Pid, table))...)
	}
	return ports
}

// listeningPortsIn reads one of the kernel's tables of sockets, in which the listening ones come first.
func listeningPortsIn(path string) (ports []uint16) {
	const (
		stateListen = "0A"
		maxPorts    = 1024
	)
	file, err := os.Open(path)
	if err != nil {
		return nil // The sandbox has ended, or the kernel has no IPv6.
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	lines.Scan() // The first line has the headings.
	for len(ports) < maxPorts && lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) < 4 || fields[3] != stateListen {
			break
		}
		_, digits, _ := strings.Cut(fields[1], ":")
		if port, err := strconv.ParseUint(digits, 16, 16); err == nil {
			ports = append(ports, uint16(port))
		}
	}
	return ports
}
