package origin

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"golang.org/x/net/http2"
)

// rejectionTimeout bounds the handshake that looks for an origin's alert.
const rejectionTimeout = 5 * time.Second

// noteCertificateRequests has a handshake under config note that its origin asks for a client certificate.
func (t *Transport) noteCertificateRequests(config *tls.Config) {
	present := config.GetClientCertificate
	config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		t.wasAskedForCertificate.Store(true)
		if present == nil {
			return new(tls.Certificate), nil
		}
		return present(request)
	}
}

// findRejection returns the origin's alert in place of err, if a call in HTTP/2 has failed over a client certificate.
//
// In TLS 1.3 that alert comes after the client's handshake has ended. net/http may by then have failed to write, and
// never reads it. So this makes one more handshake, and sends nothing after it.
func (t *Transport) findRejection(ctx context.Context, to endpoint, err error) error {
	isExplained := isAlert(err) || errors.As(err, new(http2.StreamError))
	if !to.tls || !t.wasAskedForCertificate.Load() || isExplained || ctx.Err() != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, rejectionTimeout)
	defer cancel()
	s, secure, dialErr := t.dial(ctx, to, "h2")
	if dialErr != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	if _, readErr := secure.Read(make([]byte, 1)); isAlert(readErr) {
		return readErr
	}
	return err
}

// isAlert reports whether err is a TLS alert from the origin.
func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}
