package credentials

// A ClientCertificate says where the certificate comes from that the gateway presents to a service's hosts.
// It has either Cert and Key, or Issuer. The zero ClientCertificate means that there is none.
type ClientCertificate struct {
	// Cert and Key are stored, as PEM.
	Cert, Key Source
	// Issuer makes a certificate and its key for each task.
	Issuer Source
}

// IsZero reports whether there is no certificate.
func (c ClientCertificate) IsZero() bool { return c == ClientCertificate{} }
