package lint

import (
	"slices"

	"github.com/exeat/exeat/rules/internal/hostmatch"
)

// checkClientCertificate warns of a certificate that any host can ask for, or that has a program run.
func (l linter) checkClientCertificate(s *Service) {
	c := s.Written.ClientCertificate
	if c == nil {
		return
	}
	l.checkInputs(c.At, c.Inputs())
	if wide := slices.IndexFunc(s.Hosts, func(p hostmatch.Pattern) bool { return !p.IsExact() }); wide >= 0 {
		l.Warnf(c.At, "allow_wildcard lets the sandbox use the client certificate of service %s at every host "+
			"under %q; list exact hosts unless all of them are meant", s.name(), s.Hosts[wide])
	}
}
