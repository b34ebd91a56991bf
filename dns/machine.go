package dns

import (
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	wire "github.com/miekg/dns"

	"github.com/exeat/exeat/rules"
)

// A Machine makes names mean in a sandbox what they mean on the user's machine. The sandbox gets
// neither the hosts file nor the search list, and learns only about the names that it asks for.
// A nil Machine gives no name a meaning.
type Machine struct {
	hostsPath string
	hostname  string
	search    []string

	mu sync.Mutex
	// local has the names that lead to the machine itself, with their addresses there.
	local     map[rules.Host][]netip.Addr
	hostsInfo os.FileInfo // of the file when local was read
}

// ThisMachine reads the search list as the C library does. The hosts file is read when it is needed.
func ThisMachine() *Machine {
	m := &Machine{hostsPath: "/etc/hosts"}
	m.hostname, _ = os.Hostname() // Without one, the machine's own name just does not resolve.
	if list, ok := os.LookupEnv("LOCALDOMAIN"); ok {
		m.search = strings.Fields(list)
	} else if config, err := wire.ClientConfigFromFile("/etc/resolv.conf"); err == nil && len(config.Search) > 0 {
		m.search = config.Search
	} else if _, domain, ok := strings.Cut(m.hostname, "."); ok {
		m.search = []string{domain}
	}
	return m
}

// Qualify returns the name in the policy that the search list makes of host, or else host. It looks nothing up,
// and its result is a name that the sandbox could have used itself.
//
// Without a look-up it cannot know which names exist. So a name that the policy spells out comes before
// one that a wildcard matches, and only a single label is ever completed to match a wildcard: otherwise
// *.corp.example would match every refused name.
func (m *Machine) Qualify(policy *rules.Policy, host rules.Host) rules.Host {
	if m == nil || len(m.search) == 0 {
		return host
	}
	if _, isAddress := host.Addr(); isAddress || host.IsZero() {
		return host
	}
	name := host.String()
	isLabel := !strings.Contains(name, ".")
	asIs := policy.Resolve(host)
	// A service may also have the name in order to refuse it.
	isUnknown := !asIs.Allowed() && asIs.Service == nil
	isUnderWildcard := asIs.Allowed() && asIs.Wildcard
	if name == "localhost" || (!isUnknown && !isUnderWildcard) {
		return host
	}
	best := host
	for _, domain := range m.search {
		candidate, err := rules.ParseHost(name + "." + domain)
		if err != nil {
			continue
		}
		v := policy.Resolve(candidate)
		// The gateway's own look-up of an allowed name uses the search list too. So the service of the full
		// name must judge it, also one that refuses it.
		applies := v.Allowed() || (isUnderWildcard && v.Service != nil)
		if applies && !v.Wildcard {
			return candidate
		}
		if applies && isLabel && v.Service.Name() != asIs.Service.Name() && best == host {
			best = candidate
		}
	}
	return best
}

// loopbackFor returns the addresses on the sandbox's own loopback for a name that leads to this machine
// itself. It returns none if v, the policy's verdict on the name, wants it to lead through the gateway.
func (m *Machine) loopbackFor(host rules.Host, v rules.Verdict) []netip.Addr {
	if m == nil {
		return nil
	}
	if host == rules.Localhost() {
		// The ports of --localhost are listeners at these addresses.
		return rules.LoopbackAddrs()
	}
	var inside []netip.Addr
	for _, addr := range m.addressesOf(host) {
		// Lists of blocked names use the unspecified address, which also leads to loopback.
		isLoopback := addr.IsLoopback() || addr.IsUnspecified()
		isNamedInterface := !isLoopback && !v.Wildcard
		if v.Allowed() && (v.Service.HasDial() || isNamedInterface || isOpened(v, host, addr)) {
			return nil
		}
		if !isLoopback {
			addr = ipv4Loopback()
		}
		if !slices.Contains(inside, addr) {
			inside = append(inside, addr)
		}
	}
	return inside
}

// isOpened reports whether the policy lets the gateway connect to an address of its own machine.
func isOpened(v rules.Verdict, host rules.Host, addr netip.Addr) bool {
	return v.Service.CheckAddress(host, addr, func(netip.Addr) bool { return true }) == nil
}

func ipv4Loopback() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// addressesOf returns none for a name that does not lead to this machine.
func (m *Machine) addressesOf(host rules.Host) []netip.Addr {
	if addresses := m.localNames()[host]; addresses != nil {
		return addresses
	}
	if strings.HasSuffix(host.String(), ".localhost") { // RFC 6761
		return rules.LoopbackAddrs()
	}
	return nil
}

// localNames reads the hosts file again if it has changed. The caller must not change the result.
func (m *Machine) localNames() map[rules.Host][]netip.Addr {
	info, _ := os.Stat(m.hostsPath) // A missing file counts as an empty one.
	m.mu.Lock()
	local := m.local
	isCurrent := local != nil && isSameVersion(info, m.hostsInfo)
	m.mu.Unlock()
	if isCurrent {
		return local
	}
	hosts, err := os.ReadFile(m.hostsPath)
	if err != nil {
		slog.Debug("the hosts file could not be read", "error", err)
	}
	local = findLocalNames(string(hosts), m.hostname, ownAddresses())
	m.mu.Lock()
	defer m.mu.Unlock()
	m.local = local
	m.hostsInfo = info
	return local
}

func isSameVersion(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// ownAddresses lists those of this machine's interfaces, but for loopback.
func ownAddresses() (own []netip.Addr) {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		slog.Debug("the machine's addresses could not be listed", "error", err)
	}
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && !prefix.Addr().IsLoopback() {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

// findLocalNames picks from a hosts file the names that have no address but this machine's.
// It adds the machine's own name if the file lacks it.
func findLocalNames(hosts, hostname string, own []netip.Addr) map[rules.Host][]netip.Addr {
	local := map[rules.Host][]netip.Addr{}
	remote := map[rules.Host]bool{}
	for line := range strings.Lines(hosts) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		addr, err := netip.ParseAddr(fields[0])
		if err != nil {
			continue
		}
		addr = addr.Unmap().WithZone("")
		isLocal := addr.IsLoopback() || addr.IsUnspecified() || slices.Contains(own, addr)
		for _, name := range fields[1:] {
			host, err := rules.ParseHost(name)
			if err != nil {
				continue
			}
			if isLocal {
				local[host] = append(local[host], addr)
			} else {
				remote[host] = true
			}
		}
	}
	short, _, _ := strings.Cut(hostname, ".")
	for _, name := range []string{hostname, short} {
		if host, err := rules.ParseHost(name); err == nil && local[host] == nil {
			local[host] = append([]netip.Addr{ipv4Loopback()}, own...)
		}
	}
	for host := range remote {
		delete(local, host)
	}
	return local
}

// addressRecords answers a question with those of the addresses that are of its type.
func addressRecords(q wire.Question, addresses []netip.Addr) (records []wire.RR) {
	// The hosts file can change at any time, so the TTL is zero.
	header := wire.RR_Header{Name: q.Name, Class: wire.ClassINET}
	for _, addr := range addresses {
		switch {
		case addr.Is4() && (q.Qtype == wire.TypeA || q.Qtype == wire.TypeANY):
			header.Rrtype = wire.TypeA
			records = append(records, &wire.A{Hdr: header, A: addr.AsSlice()})
		case addr.Is6() && q.Qtype == wire.TypeAAAA:
			header.Rrtype = wire.TypeAAAA
			records = append(records, &wire.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	return records
}
