package dns

import (
	"net/netip"
	"slices"
	"strings"

	wire "github.com/miekg/dns"

	"github.com/exeat/exeat/rules"
)

// Attended is a [Task] whose user can allow a refused name while it runs. Such a name leads to the gateway, so that
// the client gets a refusal that it can read, and the user learns what was asked of the host. Nothing is looked up.
type Attended interface {
	// StandInForRefused returns an address that stands for a refused name alone. The proxy thus knows the name
	// whatever the client speaks, and the address stays right after any grant. It is false for NXDOMAIN.
	StandInForRefused(rules.Host) (netip.Addr, bool)
}

// answerRefused answers for a valid name that the policy does not allow.
func (s responder) answerRefused(q wire.Question, host rules.Host, lookup *Lookup) ([]wire.RR, int) {
	task, mayBeAttended := s.task.(Attended)
	precedesConnection := slices.Contains([]uint16{wire.TypeA, wire.TypeAAAA, wire.TypeHTTPS}, q.Qtype)
	if !mayBeAttended || !precedesConnection || lookup.Verdict.Reason != rules.HostNotAllowed || isProbe(host) {
		return nil, wire.RcodeNameError
	}
	addr, ok := task.StandInForRefused(host)
	if !ok {
		return nil, wire.RcodeNameError
	}
	lookup.IsDeferred = true
	if q.Qtype != wire.TypeA {
		return nil, wire.RcodeSuccess
	}
	header := wire.RR_Header{Name: q.Name, Rrtype: wire.TypeA, Class: wire.ClassINET, Ttl: standInTTL}
	return []wire.RR{&wire.A{Hdr: header, A: addr.AsSlice()}}, wire.RcodeSuccess
}

// isProbe reports whether a name is no public host's. Programs ask for such names to learn where they run, or go on
// to their search list, and an answer would mislead them.
func isProbe(host rules.Host) bool {
	labels := strings.Split(host.String(), ".")
	_, isAddress := host.Addr()
	private := []string{"arpa", "internal", "invalid", "local", "localdomain", "onion"}
	isService := strings.HasPrefix(labels[0], "_")
	return isAddress || isService || len(labels) == 1 || slices.Contains(private, labels[len(labels)-1])
}
