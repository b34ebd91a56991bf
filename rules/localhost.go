package rules

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// localhostName is the host, and the service, of the connections that [Options.Localhost] allows.
const localhostName = "localhost"

// Localhost returns the host "localhost".
func Localhost() Host { return Host{hostmatch.Host{Name: localhostName}} }

// LoopbackAddrs returns the addresses of [Localhost], which no name server is asked for (RFC 6761).
func LoopbackAddrs() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

// localhostServices returns a tcp service for ports on the gateway's own loopback and for those under the run key,
// if there are any. As an ordinary service it is subject to limits, flows and a parent's policy.
func (f *File) localhostServices(ports []uint16) []serviceSpec {
	if run := f.content.Run; run != nil {
		ports = slices.Concat(ports, run.Localhost)
		slices.Sort(ports)
		ports = slices.Compact(ports)
	}
	if len(ports) == 0 {
		return nil
	}
	s := policyfile.Service{Name: strictyaml.Text{Value: localhostName}, Protocol: string(TCP)}
	for _, addr := range LoopbackAddrs() {
		s.Networks = append(s.Networks, netip.PrefixFrom(addr, addr.BitLen()))
	}
	for _, port := range ports {
		s.Hosts = append(s.Hosts, strictyaml.Text{Value: fmt.Sprint(localhostName, ":", port)})
	}
	return []serviceSpec{{Service: s}}
}

// errLocalhostRule refuses an extra rule for localhost that no service backs, which could never allow anything.
var errLocalhostRule = errors.New("localhost is the sandbox's own; to reach a port of this machine, " +
	"start exeat run with --localhost PORT, write run: {localhost: [PORT]}, or give a service a name and dial")
