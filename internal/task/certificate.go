package task

import (
	"context"
	"crypto/tls"

	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// The proxy looks for this interface at run time, and would refuse services with a client certificate without it.
var _ proxy.CertificateTask = proxyTask{}

func (t proxyTask) ClientCertificate(
	ctx context.Context, service *rules.Service, dest rules.Destination,
) (*tls.Certificate, error) {
	return t.broker.ClientCertificate(ctx, service, dest)
}
