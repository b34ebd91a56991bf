package rules

import (
	"errors"
	"iter"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// A hostSet is the part of a host pattern before the port. Exactly one field is
// set, or none for "*".
type hostSet struct {
	name   string       // api.example
	suffix string       // ".example", for *.example
	prefix netip.Prefix // a CIDR, or one address at full length
}

// A hostPattern is one entry under hosts.
type hostPattern struct {
	hostSet
	port uint16 // zero: TLS on 443 and plain HTTP on 80
}

func parseHostPattern(s string) (hostPattern, error) {
	if prefix, err := ParseNetwork(s); err == nil {
		return hostPattern{hostSet: hostSet{prefix: prefix}}, nil
	}
	name, port, err := splitPort(s)
	if err != nil {
		return hostPattern{}, err
	}
	set, err := parseHostSet(name)
	return hostPattern{hostSet: set, port: port}, err
}

func parseHostSet(s string) (hostSet, error) {
	if s == "*" {
		return hostSet{}, nil
	}
	if first, _, ok := strings.Cut(s, "/"); ok {
		if _, err := netip.ParseAddr(first); err != nil {
			return hostSet{}, errors.New("a host has no path; paths belong in the rules under allow")
		}
		prefix, err := ParseNetwork(s)
		return hostSet{prefix: prefix}, err
	}
	if strings.HasPrefix(s, ".") && len(s) > 1 {
		return hostSet{}, errors.New(`for every name below it, write "*` + s + `"`)
	}
	name, wild := strings.CutPrefix(s, "*.")
	if strings.Contains(name, "*") {
		return hostSet{}, errors.New(`a wildcard stands alone or as the whole first part, as in "*.example.com"`)
	}
	host, err := ParseHost(name)
	switch {
	case err != nil:
		return hostSet{}, err
	case host.addr.IsValid() && wild:
		return hostSet{}, errors.New("write a range of addresses as a CIDR, such as 192.0.2.0/24")
	case host.addr.IsValid():
		return hostSet{prefix: netip.PrefixFrom(host.addr, host.addr.BitLen())}, nil
	case wild:
		return hostSet{suffix: "." + host.name}, nil
	}
	return hostSet{name: host.name}, nil
}

// exact reports whether the set holds a single host.
func (h hostSet) exact() bool { return h.name != "" || h.prefix.IsSingleIP() }

func (h hostSet) wildcard() bool { return h.name == "" && !h.prefix.IsValid() }

// rank orders sets that share a host: the higher is the more specific.
func (h hostSet) rank() int {
	switch {
	case h.name != "":
		return maxNameLength + 2
	case h.prefix.IsValid():
		return h.prefix.Bits() + 1
	}
	return len(h.suffix)
}

// covers reports whether every host in other is also in h.
func (h hostSet) covers(other hostSet) bool {
	switch {
	case h.prefix.IsValid():
		return containsPrefix(h.prefix, other.prefix)
	case h.suffix != "":
		return strings.HasSuffix(other.name+other.suffix, h.suffix)
	}
	return h.name == "" || h == other
}

func (p hostPattern) servesPort(d Destination) bool {
	return p.port == d.Port || p.port == 0 && d.Port == defaultPort(d.TLS)
}

// sharesPort reports whether one destination could match the ports of both.
func (p hostPattern) sharesPort(q hostPattern) bool {
	low, high := min(p.port, q.port), max(p.port, q.port)
	return low == high || low == 0 && (high == 80 || high == 443)
}

func (p hostPattern) String() string {
	host := p.name
	switch {
	case p.prefix.IsSingleIP():
		host = p.prefix.Addr().String()
	case p.prefix.IsValid():
		host = p.prefix.String()
	case p.name == "":
		host = "*" + p.suffix
	}
	if p.port == 0 {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(p.port)))
}

// A claim is one service's entry for one host pattern.
type claim struct {
	hostPattern
	service *Service
}

// A hostIndex finds the claims on a host in time that depends on the length of
// the name, not on the size of the policy.
type hostIndex struct {
	claims map[hostSet][]claim
	bits   []int // the CIDR lengths in use, ascending
	// These spare most policies the look-ups for *.name and for *.
	hasSuffix, hasEvery bool
}

func newHostIndex(services []*Service) hostIndex {
	index := hostIndex{claims: map[hostSet][]claim{}}
	for _, s := range services {
		for _, p := range s.hosts {
			index.claims[p.hostSet] = append(index.claims[p.hostSet], claim{p, s})
			index.hasSuffix, index.hasEvery = index.hasSuffix || p.suffix != "", index.hasEvery || p.hostSet == hostSet{}
			if p.prefix.IsValid() && !slices.Contains(index.bits, p.prefix.Bits()) {
				index.bits = append(index.bits, p.prefix.Bits())
			}
		}
	}
	slices.Sort(index.bits)
	return index
}

// matching yields every claim on h, whatever its port, the most specific first.
func (x *hostIndex) matching(h Host) iter.Seq[*claim] {
	return func(yield func(*claim) bool) { x.walk(h, yield) }
}

func (x *hostIndex) walk(h Host, yield func(*claim) bool) {
	visit := func(set hostSet) bool {
		claims := x.claims[set]
		for i := range claims {
			if !yield(&claims[i]) {
				return false
			}
		}
		return true
	}
	if h.IsZero() || h.name != "" && !visit(hostSet{name: h.name}) {
		return
	}
	for i := 0; x.hasSuffix && i < len(h.name); i++ {
		if h.name[i] == '.' && !visit(hostSet{suffix: h.name[i:]}) {
			return
		}
	}
	for _, bits := range slices.Backward(x.bits) {
		if !h.addr.IsValid() || bits > h.addr.BitLen() {
			continue
		}
		if !visit(hostSet{prefix: netip.PrefixFrom(h.addr, bits).Masked()}) {
			return
		}
	}
	if x.hasEvery {
		visit(hostSet{})
	}
}

// wider yields the claims of the wildcards that take a name in.
func (x *hostIndex) wider(name string) iter.Seq[*claim] {
	return func(yield func(*claim) bool) {
		_, parent, _ := strings.Cut(name, ".")
		// No claim is on a name with a *, so only wildcards match.
		x.walk(Host{name: "*." + parent}, yield)
	}
}
