package failure

import (
	"crypto/tls"
	"fmt"
	"net/http"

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
	refusal := rules.Refusal{
		Reason:  rules.UpstreamTLS,
		Message: fmt.Sprintf("%s %s", dest.Host, cause),
		Hint:    "the gateway's operator can " + remedy,
	}
	return Failure{Refusal: refusal, Status: http.StatusBadGateway, Kind: "tls_alert_received"}
}

func describeRejection(err error) (cause, remedy string) {
	const checkAll = "check that the origin trusts its CA, that cert has the intermediate certificates, " +
		"and that it is valid for client authentication"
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
