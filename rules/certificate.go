package rules

import (
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/source/clientcert"
	"github.com/exeat/exeat/internal/source/kinds"
	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// ClientCertificate returns where the certificate comes from that the service's TLS connections present.
func (s *Service) ClientCertificate() credentials.ClientCertificate { return s.certificate }

// HasClientCertificate reports whether the service's TLS connections present a certificate.
func (s *Service) HasClientCertificate() bool { return !s.certificate.IsZero() }

// ClientCertificateName is the name of the service's certificate in records.
func (s *Service) ClientCertificateName() string { return s.name + ".client_certificate" }

// PresentsCertificateTo reports whether a connection of the service to d presents a certificate.
func (s *Service) PresentsCertificateTo(d Destination) bool {
	return s.HasClientCertificate() && (d.TLS || s.protocol == Postgres)
}

// HasCertificateFor reports whether the policy gives d the certificate of a service, which may be an earlier policy's.
func (p *Policy) HasCertificateFor(service *Service, d Destination) bool {
	for entry := range p.index.matching(d.Host) {
		if entry.ServesPort(d.Port, d.TLS) && entry.Service.Route() == service.Route() {
			return service.HasClientCertificate()
		}
	}
	return false
}

// CarriedNames returns the [Service.CredentialNames], and then the name of the certificate if withCertificate is set.
func (s *Service) CarriedNames(withCertificate bool) []string {
	if withCertificate {
		return append(s.CredentialNames(), s.ClientCertificateName())
	}
	return s.CredentialNames()
}

// Authenticates reports whether the gateway proves an identity to the service's hosts, in any way.
func (s *Service) Authenticates() bool { return s.HasCredential() || s.HasClientCertificate() }

// bindClientCertificate fills a task's parameters into the certificate of a service that has its hosts.
func (b binder) bindClientCertificate(s *Service, written *policyfile.ClientCertificate) {
	if written == nil {
		return
	}
	c := &s.certificate
	var errs, keyErrs []error
	if written.Issuer.Kind != "" {
		c.Issuer, errs = clientcert.BindIssuer(written.Issuer, b.Params)
	} else {
		c.Cert, errs = kinds.All.Bind(written.Cert, b.Params)
		c.Key, keyErrs = kinds.All.Bind(written.Key, b.Params)
	}
	for _, err := range slices.Concat(errs, keyErrs) {
		b.Fail(written.At, err.Error())
	}
	if i := slices.IndexFunc(s.hosts, isWide); i >= 0 && !written.AllowWildcard {
		b.Failf(written.At, `the client certificate of service %s would be presented to every host under %q; `+
			`list exact hosts, or add "allow_wildcard: true" to client_certificate`, s.name, s.hosts[i])
	}
}

func isWide(p hostmatch.Pattern) bool { return !p.IsExact() }

// putClientCertificate adds the service's certificate to its mapping.
func (s *Service) putClientCertificate(n *yaml.Node) {
	if s.HasClientCertificate() {
		value := policyfile.ClientCertificateNode(s.certificate, slices.ContainsFunc(s.hosts, isWide))
		yamlnode.Put(n, "client_certificate", value)
	}
}
