package rules

import (
	"slices"
	"strings"

	"github.com/exeat/exeat/rules/internal/policyfile"
)

// HostKeys returns the entries of the service's host_keys, each "TYPE KEY" or "@cert-authority TYPE KEY".
func (s *Service) HostKeys() []string { return slices.Clone(s.hostKeys) }

// HasSSH reports whether a service has protocol ssh.
func (p *Policy) HasSSH() bool {
	return slices.ContainsFunc(p.services.Slice(), func(s *Service) bool { return s.protocol == SSH })
}

// divertsSSH reports whether a setting has git use HTTPS in place of a remote that a service of protocol ssh is for.
func (p *Policy) divertsSSH(s policyfile.Setting) bool {
	key := strings.ToLower(s.Key)
	if s.Kind != policyfile.GitSetting || !strings.HasPrefix(key, "url.http") || !strings.HasSuffix(key, ".insteadof") {
		return false
	}
	url := s.Value
	if !strings.Contains(url, "://") {
		authority, _, _ := strings.Cut(url, ":")
		url = "ssh://" + authority
	}
	r, err := parseConnectionURL(SSH, url)
	if err != nil || !strings.HasPrefix(url, "ssh://") {
		return false
	}
	service := p.Connect(r.Host, r.Port).Service
	return service != nil && service.protocol == SSH
}
