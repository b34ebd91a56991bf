package hostmatch

import (
	"cmp"
	"errors"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/exeat/exeat/rules/internal/collections"
	"github.com/exeat/exeat/rules/internal/ipaddr"
)

// A Set is the part of a host pattern before the port. One of Name, Suffix and Prefix is
// set, or none for "*".
type Set struct {
	Name   string       // api.example
	Suffix string       // ".example", for *.example
	Label  string       // "*-eu" beside that Suffix, for *-eu.example
	Prefix netip.Prefix // a CIDR, or one address at full length
}

// A Pattern is one entry under "hosts".
type Pattern struct {
	Set
	Port uint16 // zero: TLS on 443 and plain HTTP on 80
}

var errAddressWildcard = errors.New("write a range of addresses as a CIDR, such as 192.0.2.0/24")

// ParsePattern reads an entry under "hosts": a name, a wildcard, an address or a CIDR, with or without a port.
func ParsePattern(s string) (Pattern, error) {
	if prefix, err := ipaddr.ParseNetwork(s); err == nil {
		return Pattern{Set: Set{Prefix: prefix}}, nil
	}
	name, port, err := SplitPort(s)
	if err != nil {
		return Pattern{}, err
	}
	set, err := ParseSet(name)
	return Pattern{Set: set, Port: port}, err
}

// ParseSet reads a host pattern that has no port.
func ParseSet(s string) (Set, error) {
	if s == "*" {
		return Set{}, nil
	}
	if first, _, ok := strings.Cut(s, "/"); ok {
		if _, err := netip.ParseAddr(first); err != nil {
			return Set{}, errors.New("a host has no path; paths belong in the rules under allow")
		}
		prefix, err := ipaddr.ParseNetwork(s)
		return Set{Prefix: prefix}, err
	}
	if strings.HasPrefix(s, ".") && len(s) > 1 {
		return Set{}, errors.New(`for every name below it, write "*` + s + `"`)
	}
	label, parent, _ := strings.Cut(s, ".")
	if strings.Contains(label, "*") && label != "*" {
		if parent == "" || strings.Count(s, "*") > 1 {
			return Set{}, errWildcardPlace
		}
		return parseLabelWildcard(label, parent)
	}
	name, wild := strings.CutPrefix(s, "*.")
	if strings.Contains(name, "*") {
		return Set{}, errWildcardPlace
	}
	host, err := Parse(name)
	switch {
	case err != nil:
		return Set{}, err
	case host.Addr.IsValid() && wild:
		return Set{}, errAddressWildcard
	case host.Addr.IsValid():
		return Set{Prefix: netip.PrefixFrom(host.Addr, host.Addr.BitLen())}, nil
	case wild:
		return Set{Suffix: "." + host.Name}, nil
	}
	return Set{Name: host.Name}, nil
}

// IsExact reports whether the set holds a single host.
func (h Set) IsExact() bool { return h.Name != "" || h.Prefix.IsSingleIP() }

// IsWildcard reports whether the set is written with a *.
func (h Set) IsWildcard() bool { return h.Name == "" && !h.Prefix.IsValid() }

// Specificity orders sets that share a host: the higher is the more specific.
func (h Set) Specificity() int {
	switch {
	case h.Name != "":
		return math.MaxInt
	case h.Label != "":
		// The longer label wins, and then the one with more before its wildcard.
		return maxNameLength + len(h.Label)*(maxLabelLength+1) + strings.IndexByte(h.Label, '*')
	case h.Prefix.IsValid():
		return h.Prefix.Bits() + 1
	}
	return len(h.Suffix)
}

// Covers reports whether every host in other is also in h.
func (h Set) Covers(other Set) bool {
	switch {
	case h.Prefix.IsValid():
		return ipaddr.ContainsPrefix(h.Prefix, other.Prefix)
	case h.Label != "":
		label, suffix := cutLabel(other.Name + other.Label + other.Suffix)
		return label != "" && suffix == h.Suffix && h.matchesLabel(label)
	case h.Suffix != "":
		return strings.HasSuffix(other.Name+other.Suffix, h.Suffix)
	}
	return h.Name == "" || h == other
}

// ServesPort reports whether the pattern is for a port, on which the client speaks TLS or does not.
func (p Pattern) ServesPort(port uint16, tls bool) bool {
	return p.Port == port || (p.Port == 0 && port == DefaultPort(tls))
}

// SharesPort reports whether one destination could match the ports of both.
func (p Pattern) SharesPort(q Pattern) bool {
	low := min(p.Port, q.Port)
	high := max(p.Port, q.Port)
	return low == high || (low == 0 && (high == 80 || high == 443))
}

// String returns the pattern as a policy writes it.
func (p Pattern) String() string {
	host := p.Name
	switch {
	case p.Prefix.IsSingleIP():
		host = p.Prefix.Addr().String()
	case p.Prefix.IsValid():
		host = p.Prefix.String()
	case p.Name == "":
		host = cmp.Or(p.Label, "*") + p.Suffix
	}
	if p.Port == 0 {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(p.Port)))
}

// FormatSets returns the sets as a policy writes them, sorted and without repeats.
func FormatSets(sets []Set) []string {
	return collections.SortedStrings(sets, func(set Set) string { return Pattern{Set: set}.String() })
}

// Set returns the set that holds only h.
func (h Host) Set() Set {
	if h.Addr.IsValid() {
		return Set{Prefix: netip.PrefixFrom(h.Addr, h.Addr.BitLen())}
	}
	return Set{Name: h.Name}
}
