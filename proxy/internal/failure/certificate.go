package failure

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"syscall"

	"github.com/exeat/exeat/rules"
)

// Alerts with which a server rejects a client's certificate (RFC 8446 section 6.2).
const (
	alertUnsupportedCertificate tls.AlertError = 43
	alertCertificateRevoked     tls.AlertError = 44
	alertCertificateExpired     tls.AlertError = 45
	alertCertificateUnknown     tls.AlertError = 46
	alertUnknownCA              tls.AlertError = 48
	alertAccessDenied           tls.AlertError = 49
	alertDecryptError           tls.AlertError = 51
)

// OfCertificate returns a [Failure] if err says that dest has rejected the client certificate which a connection
// had to present. It returns any other error as it is.
func OfCertificate(err error, dest rules.Destination) error {
	cause, remedy := describeRejection(err)
	if cause == "" {
		return err
	}
	return certificateFailure(dest, cause, remedy)
}

// OfCertificateAtLogin is [OfCertificate] for a protocol in which the gateway writes as soon as the handshake is
// over. In TLS 1.3 an origin rejects a certificate only after that, and its reset can overtake its alert.
func OfCertificateAtLogin(err error, dest rules.Destination) error {
	if errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		const cause = "reset the connection at login, as it would if it did not accept the gateway's client certificate"
		return certificateFailure(dest, cause, checkAll)
	}
	return OfCertificate(err, dest)
}

func certificateFailure(dest rules.Destination, cause, remedy string) Failure {
	refusal := rules.Refusal{
		Reason:  rules.UpstreamTLS,
		Message: fmt.Sprintf("%s %s", dest.Host, cause),
		Hint:    "the gateway's operator can " + remedy,
	}
	return Failure{Refusal: refusal, Status: http.StatusBadGateway, Kind: "tls_alert_received"}
}

// checkAll is the remedy for a rejection whose cause is not known.
const checkAll = "check that the origin trusts its CA, that cert has the intermediate certificates, " +
	"and that it is valid for client authentication"

func describeRejection(err error) (cause, remedy string) {
	switch {
	case isAlert(err, alertUnknownCA):
		return "does not trust the CA of the gateway's client certificate",
			"have the origin trust that CA, or add the intermediate certificates to cert"
	case isAlert(err, alertCertificateExpired):
		return "says that the gateway's client certificate has expired", "renew its chain, or check both clocks"
	case isAlert(err, alertCertificateRevoked):
		return "says that the gateway's client certificate is revoked", "replace it"
	case isAlert(err, alertBadCertificate), isAlert(err, alertUnsupportedCertificate),
		isAlert(err, alertCertificateUnknown), isAlert(err, alertAccessDenied),
		isAlert(err, alertDecryptError), isAlert(err, alertCertificateRequired):
		return "does not accept the gateway's client certificate", checkAll
	case isAlert(err, alertHandshakeFailure):
		return "refused the TLS handshake: it does not accept the gateway's client certificate, or its ciphers",
			checkAll
	}
	return "", ""
}
