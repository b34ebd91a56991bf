package failure

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"

	"github.com/exeat/exeat/rules"
)

// Alerts that end a handshake (RFC 8446 section 6).
const (
	alertBadRecordMAC         tls.AlertError = 20
	alertHandshakeFailure     tls.AlertError = 40
	alertBadCertificate       tls.AlertError = 42
	alertProtocolVersion      tls.AlertError = 70
	alertInsufficientSecurity tls.AlertError = 71
	alertUnrecognizedName     tls.AlertError = 112
	alertCertificateRequired  tls.AlertError = 116
)

// passThroughRemedy works for any origin that the client can talk to by itself.
const passThroughRemedy = "give the host a service with protocol: tls, which leaves the handshake to the client"

// explainTLS gives the cause and the remedy for a failed handshake with an origin, and reports
// whether err is one. It quotes neither err nor the certificate, whose text the origin chose.
func explainTLS(err error, dest rules.Destination) (Failure, bool) {
	kind := "tls_certificate_error"
	format, hint := describeCertificateError(err)
	if format == "" {
		kind = "tls_protocol_error"
		format, hint = describeProtocolError(err)
	}
	if format == "" {
		return Failure{}, false
	}
	refusal := rules.Refusal{Reason: rules.UpstreamTLS, Message: fmt.Sprintf(format, dest.Host), Hint: hint}
	return Failure{Refusal: refusal, Status: http.StatusBadGateway, Kind: kind}, true
}

// describeCertificateError returns a message with %s for the host, or none if err is not about a certificate.
func describeCertificateError(err error) (format, hint string) {
	unverified, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok {
		return "", ""
	}
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case errors.As(err, new(x509.HostnameError)):
		return "the certificate of %s is for another name", ""
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return describeUnknownAuthority(unverified.UnverifiedCertificates)
	case isInvalid && invalid.Reason == x509.Expired:
		return "the certificate of %s has expired or is not valid yet",
			"have the origin renew it, or check the gateway's clock"
	}
	return "the certificate of %s is not valid", ""
}

// describeUnknownAuthority tells an incomplete chain from a private CA, as far as what the origin sent shows.
func describeUnknownAuthority(sent []*x509.Certificate) (format, hint string) {
	if len(sent) == 1 && !bytes.Equal(sent[0].RawIssuer, sent[0].RawSubject) {
		return "the certificate of %s is from an authority that the gateway does not trust, " +
				"and came without an intermediate certificate that could lead to one",
			"have the origin send its whole chain, or the gateway's operator can add " +
				"the missing intermediate or the private CA with --upstream-ca"
	}
	return "the certificate of %s is from an authority that the gateway does not trust",
		"the gateway's operator can add a private CA with --upstream-ca"
}

// describeProtocolError returns a message with %s for the host, or none if err is not about TLS.
func describeProtocolError(err error) (format, hint string) {
	switch {
	case errors.As(err, new(tls.RecordHeaderError)):
		return "%s does not speak TLS on this port", ""
	case isAlert(err, alertHandshakeFailure), isAlert(err, alertInsufficientSecurity):
		return "%s refused the TLS handshake: it probably has only RSA key exchange or other " +
				"ciphers that the gateway does not offer, or else wants a client certificate",
			"have the origin enable ECDHE; or, for RSA key exchange, start the gateway with GODEBUG=tlsrsakex=1; or " +
				"add client_certificate to the service; or " + passThroughRemedy
	case isAlert(err, alertProtocolVersion):
		return "%s speaks neither TLS 1.2 nor TLS 1.3", "have the origin enable one of them, or " + passThroughRemedy
	case isAlert(err, alertCertificateRequired), isAlert(err, alertBadCertificate):
		return "%s wants a client certificate, which the gateway does not have",
			"the gateway's operator can add client_certificate to the service, or " + passThroughRemedy
	case isAlert(err, alertUnrecognizedName):
		return "the server at the address of %s does not know that name", ""
	case remoteAlert(err) != nil, isLocalTLSError(err):
		return "the TLS handshake with %s failed", "if the origin works without the gateway, " + passThroughRemedy
	}
	return "", ""
}
