package tlscert

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/mail"
	"net/netip"
	"net/url"
	"slices"

	"github.com/exeat/exeat/internal/upstream"
	"github.com/exeat/exeat/rules"
)

// Config says which certificate to serve, and where to store it.
type Config struct {
	// State is the state directory.
	State string
	// Names are the DNS names and addresses that clients dial.
	Names []string
	// Listen is the listener's address, which gives the names if there are none.
	Listen net.Addr
	// Cert and Key, if set, are PEM files that somebody else renews.
	Cert, Key string
	// ACME is the URL of a directory. Without it, our own root signs.
	ACME string
	// Email is the ACME account's contact, and may be empty.
	Email string
	// Roots verify the ACME server. Nil means those of Dialer.
	Roots *x509.CertPool
	// Dialer makes every connection to the ACME server.
	Dialer upstream.Dialer
	// Notify gets a message for the operator after each failure to get or read a certificate.
	// It may be nil.
	Notify func(string)
}

// check validates the settings, and returns the certificate's names, sorted and in canonical form.
func (c Config) check() ([]string, error) {
	if c.State == "" {
		return nil, errors.New("the admin certificate needs a state directory; pass --state")
	}
	if err := c.checkACME(); err != nil {
		return nil, err
	}
	if len(c.Names) == 0 {
		return defaultNames(c.Listen), nil
	}
	var names []string
	for _, name := range c.Names {
		host, err := rules.ParseHost(name)
		if err != nil {
			return nil, fmt.Errorf("--admin-name %q: %w; "+
				"give one DNS name or address, with no port or wildcard", name, err)
		}
		names = append(names, host.String())
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (c Config) checkACME() error {
	directory, err := url.Parse(c.ACME)
	switch {
	case c.ACME == "" && (c.Email != "" || c.Roots != nil):
		return errors.New("--acme-email and --acme-ca have no effect without --acme; " +
			"add --acme URL, or leave them out")
	case c.ACME == "":
		return nil
	case err != nil || directory.Scheme != "https" || directory.Hostname() == "" || directory.User != nil:
		return errors.New("--acme is not an https URL without a user; give that of the ACME server's directory")
	case len(c.Names) == 0:
		return errors.New("--acme needs the names to ask for; add --admin-name NAME")
	}
	if c.Email == "" {
		return nil
	}
	if address, err := mail.ParseAddress(c.Email); err != nil || address.Address != c.Email {
		return fmt.Errorf("--acme-email %q is not a bare address; write it as ops@example.com", c.Email)
	}
	return nil
}

// defaultNames returns the names of loopback, by which a forwarded port is dialled, and the listener's
// address if it is bound to a single one.
func defaultNames(listen net.Addr) []string {
	names := []string{"127.0.0.1", "::1", "localhost"}
	if listen == nil {
		return names
	}
	bound, err := netip.ParseAddrPort(listen.String())
	if err != nil || bound.Addr().IsUnspecified() {
		return names
	}
	if own := rules.HostOf(bound.Addr()).String(); !slices.Contains(names, own) {
		names = append(names, own)
	}
	return names
}
