package lint

import (
	"net/netip"
	"slices"

	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/ipaddr"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// checkWideHosts warns of what can leave for hosts that anybody may own, and of wide private ranges.
func (l linter) checkWideHosts(s *Service) {
	written := &s.Written
	wildcard := slices.IndexFunc(s.Hosts, hostmatch.Pattern.IsWildcard)
	if wildcard >= 0 && written.IsRelayed() {
		l.Warnf(written.Hosts[wildcard].At,
			"protocol %s carries any data, uninspected, to every name under %q; list exact hosts", written.Protocol,
			s.Hosts[wildcard])
	}
	public := slices.IndexFunc(s.Hosts, func(p hostmatch.Pattern) bool {
		return p.IsWildcard() || (!p.IsExact() && !ipaddr.IsWhollyPrivate(p.Prefix))
	})
	for i, r := range s.Allow {
		if public >= 0 && r.Writes() {
			l.Warnf(written.Allow[i].At, "%q lets the sandbox send data to whoever has a host under %q; "+
				"give writes a service with exact hosts, or move them under ask", r.Text, s.Hosts[public])
		}
	}
	for i, p := range s.Hosts {
		if why := tooWide(p.Prefix); why != "" && ipaddr.IsWhollyPrivate(p.Prefix) && s.allowsAnything() {
			l.Warnf(written.Hosts[i].At, "service %s may reach all of %s, %s; list only the addresses that it needs",
				s.name(), p, why)
		}
	}
}

// isPresetHelper reports whether s is one of a preset's services other than its main one. The policy's
// networks and credential are copied to those, and get their warning only once.
func (s *Service) isPresetHelper() bool {
	return s.Written.FromPreset && s.name() != s.Written.BudgetName
}

// checkNetworks warns of wide ranges under "networks".
func (l linter) checkNetworks(s *Service) {
	if s.isPresetHelper() {
		return
	}
	for _, network := range s.Written.Networks {
		if why := tooWide(network); why != "" {
			l.Warnf(s.Written.Name.At,
				"service %s may reach all of %s, %s; list only the addresses that its hosts have", s.name(), network,
				why)
		}
	}
}

// tooWide says why a policy should not open a network, or returns "".
func tooWide(network netip.Prefix) string {
	switch {
	case !network.IsValid():
		return ""
	case network.Overlaps(netip.MustParsePrefix("169.254.0.0/16")):
		return "where a cloud may serve its credentials from a link-local address"
	case network.Bits() < 16 || (network.Addr().Is6() && network.Bits() < 48):
		return "which is a whole private network"
	}
	return ""
}

// checkCredential warns of the keys that let a secret go to any host, or without TLS.
func (l linter) checkCredential(s *Service, c *policyfile.Credential) {
	if s.isPresetHelper() {
		return
	}
	wide := slices.IndexFunc(s.Hosts, func(p hostmatch.Pattern) bool { return !p.IsExact() })
	if wide >= 0 && c.AllowWildcard && !s.Written.FromPreset {
		l.Warnf(c.At, "allow_wildcard gives the secret of service %s to whoever has a host under %q; "+
			"list exact hosts unless all of them are yours", s.name(), s.Hosts[wide])
	}
	dial := s.Written.Dial.Host
	isExposed := c.AllowPlaintext && !dial.Addr.IsLoopback() && dial.Name != "localhost"
	if isExposed && s.Written.Protocol != "" {
		l.Warnf(c.At, "allow_plaintext lets the gateway log in to service %s without verifying the server; "+
			"remove it if the server has TLS", s.name())
	} else if isExposed {
		l.Warnf(c.At, "allow_plaintext shows the secret of service %s to the network whenever the sandbox asks for "+
			"http; remove it if the host has TLS", s.name())
	}
}

// checkCredentialScope warns of a rule that lets the sandbox write to every path with a credential.
func (l linter) checkCredentialScope(s *Service) {
	if s.Written.Credential == nil && s.Written.ClientCertificate == nil {
		return
	}
	for i, r := range s.Allow {
		at := s.Written.Allow[i].At
		isPresetRule := s.Written.FromPreset && at == s.Written.Name.At
		isEveryPath := r.IsPlain() && r.Subtree && r.Paths[0] == ""
		if !isPresetRule && isEveryPath && r.Writes() {
			l.Warnf(at, "%q lets the sandbox do all that the secret of service %s permits with those methods; "+
				"list the methods and paths that it needs", r.Text, s.name())
		}
	}
}
