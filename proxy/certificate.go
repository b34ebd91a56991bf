package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"strings"

	"github.com/exeat/exeat/rules"
)

// A CertificateTask is a [Task] whose services can have client certificates.
type CertificateTask interface {
	// ClientCertificate returns the same pointer for as long as the service's certificate stays the same.
	ClientCertificate(context.Context, *rules.Service, rules.Destination) (*tls.Certificate, error)
}

// leaseCertificate gets the certificate that the attempt's connection is to present, if there is one, and names it
// in the event. It ends the lease stage of a request or a connection, and never that of a followed redirect.
func (a *attempt) leaseCertificate() (err error) {
	service := a.event.Verdict.Service
	dest := a.event.Request.Destination
	if !service.PresentsCertificateTo(dest) {
		return nil
	}
	task, ok := a.session.task.(CertificateTask)
	if !ok {
		return errors.ErrUnsupported
	}
	a.certificate, err = task.ClientCertificate(a.stream.ctx, service, dest)
	if err != nil {
		a.event.Credential = "" // Nothing is sent.
		return err
	}
	// A token that was issued for the certificate has its name already.
	if name := service.ClientCertificateName(); a.event.Credential != name {
		a.event.Credential = strings.TrimPrefix(a.event.Credential+","+name, ",")
	}
	return nil
}

// presenting has config present a certificate, which may be nil, to a server that it has verified and that asks for
// one. It does so whichever CAs the server names, so that a server which does not accept it says so.
func presenting(certificate *tls.Certificate, config *tls.Config) *tls.Config {
	if certificate != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return certificate, nil
		}
	}
	return config
}

// dropReplacedLocked discards the pools that differ from p only in presenting an earlier certificate.
func (s *Session) dropReplacedLocked(p transportKey) {
	for key, pool := range s.transports {
		if key.service == p.service && key.certificate != nil && key.certificate != p.certificate {
			go pool.CloseIdleConnections()
			delete(s.transports, key)
		}
	}
}

// clientCertificate returns the certificate that Dial has leased, or nil.
func (c *interceptedConn) clientCertificate() *tls.Certificate {
	if admitted := c.admitted.Load(); admitted != nil {
		return admitted.certificate
	}
	return nil
}
