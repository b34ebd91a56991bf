package core

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/exeat/exeat/internal/upstream"
)

// ParseUpstream parses the value of --upstream-proxy. Its error never quotes address, which may hold a
// password.
func ParseUpstream(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	u, err := url.Parse(address)
	if err != nil || !isProxyURL(u) {
		return nil, errors.New("--upstream-proxy must be http://[USER:PASSWORD@]HOST:PORT, or the same with https; " +
			"percent-encode any @ : / ? # in the password")
	}
	return u, nil
}

func isProxyURL(u *url.URL) bool {
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	endsAtHost := strings.Trim(u.Path, "/") == "" && u.RawQuery == "" && u.Fragment == ""
	return isHTTP && u.Hostname() != "" && endsAtHost
}

// OwnDialer returns the way out for the gateway's own calls.
func (o Options) OwnDialer() (upstream.Dialer, error) {
	roots, _, err := o.originRoots()
	return o.dialerWith(roots), err
}

func (o Options) dialerWith(roots *x509.CertPool) upstream.Dialer {
	return upstream.Dialer{Sockets: o.Dialer, Proxy: o.Upstream, Bypass: o.Bypass, Roots: roots}
}

// originRoots returns the roots by which origins are verified, and the PEM text of those that the user added.
func (o Options) originRoots() (pool *x509.CertPool, added []byte, err error) {
	if len(o.UpstreamCAs) == 0 {
		return o.Roots, nil, nil
	}
	pool, err = x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	for _, path := range o.UpstreamCAs {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, nil, fmt.Errorf("--upstream-ca: %w", err)
		}
		// Windows exports a certificate in binary.
		if _, err := x509.ParseCertificate(data); err == nil {
			data = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: data})
		}
		if !pool.AppendCertsFromPEM(data) {
			return nil, nil, fmt.Errorf("--upstream-ca: %s has no certificate; give a file in PEM or DER", path)
		}
		added = append(append(added, data...), '\n')
	}
	return pool, added, nil
}
