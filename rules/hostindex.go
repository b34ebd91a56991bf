package rules

import (
	"iter"
	"net/netip"
	"slices"
	"strings"
)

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
	crowds              map[hostSet]crowd // nil if no host has many services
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
	index.crowds = findCrowds(index.claims)
	return index
}

// matching yields every claim on h, whatever its port, the most specific first.
func (x *hostIndex) matching(h Host) iter.Seq[*claim] {
	return func(yield func(*claim) bool) { x.walk(h, yield) }
}

func (x *hostIndex) walk(h Host, yield func(*claim) bool) {
	x.eachSet(h, func(set hostSet) bool {
		claims := x.claims[set]
		for i := range claims {
			if !yield(&claims[i]) {
				return false
			}
		}
		return true
	})
}

// eachSet visits the sets that hold h and may have claims, the most specific first.
func (x *hostIndex) eachSet(h Host, visit func(hostSet) bool) {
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
