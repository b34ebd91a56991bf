package tlscert

import (
	"cmp"
	"context"
	"crypto"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"
	"github.com/miekg/dns"
)

const callTimeout = 30 * time.Second

// An account orders from one ACME server, through the client that certmagic is built on. certmagic's own
// ACMEIssuer cannot be given a dialer, orders one name at a time, and tries to open a port for each
// challenge.
type account struct {
	directory string
	details   acme.Account
	http      *http.Client
	solver    *solver
}

// openAccount loads or creates the key of the account for a server and a contact address.
func openAccount(ctx context.Context, files *certmagic.FileStorage, c Config, s *solver) (*account, error) {
	name := "account-" + shortDigest(c.ACME, c.Email) + ".pem"
	data, err := loadOrCreate(ctx, files, name, func() ([]byte, error) {
		key, err := certmagic.DefaultKeyGenerator.GenerateKey()
		if err != nil {
			return nil, err
		}
		return certmagic.PEMEncodePrivateKey(key)
	})
	if err != nil {
		return nil, err
	}
	key, err := certmagic.PEMDecodePrivateKey(data)
	if err != nil {
		const format = "%s is not a private key; restore it, or move it away for a new ACME account"
		return nil, fmt.Errorf(format, files.Filename(name))
	}
	details := acme.Account{PrivateKey: key, TermsOfServiceAgreed: true}
	if c.Email != "" {
		details.Contact = []string{"mailto:" + c.Email}
	}
	client := &http.Client{
		Timeout: callTimeout,
		Transport: &http.Transport{
			DialContext:         c.Dialer.DialContext,
			TLSClientConfig:     &tls.Config{RootCAs: cmp.Or(c.Roots, c.Dialer.Roots)},
			TLSHandshakeTimeout: callTimeout,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &account{directory: c.ACME, details: details, http: client, solver: s}, nil
}

func (a *account) id() string { return a.directory }

func (a *account) sign(ctx context.Context, key crypto.Signer, names []string) ([]byte, error) {
	defer a.http.CloseIdleConnections()
	// A client keeps its directory and nonces for good, and orders are weeks apart.
	client := acmez.Client{
		Client:           &acme.Client{Directory: a.directory, HTTPClient: a.http, UserAgent: "exeat"},
		ChallengeSolvers: map[string]acmez.Solver{acme.ChallengeTypeTLSALPN01: a.solver},
	}
	// For a key that it knows, the server returns the account (RFC 8555 section 7.3.1).
	registered, err := client.NewAccount(ctx, a.details)
	if err != nil {
		return nil, fmt.Errorf("%w; check --acme, --acme-ca and --acme-email", err)
	}
	chains, err := client.ObtainCertificateForSANs(ctx, registered, key, names)
	if err != nil {
		return nil, fmt.Errorf("%w; "+
			"the ACME server must reach the admin listener on port 443 of every --admin-name", err)
	}
	if len(chains) == 0 {
		return nil, errors.New("the ACME server sent no certificate; see its log")
	}
	return chains[0].ChainPEM, nil
}

// A solver has the answers to the TLS-ALPN-01 challenges under way (RFC 8737), by
// the name that the server's handshake will ask for.
type solver struct{ answers sync.Map }

func (s *solver) Present(_ context.Context, c acme.Challenge) error {
	answer, err := acmez.TLSALPN01ChallengeCert(c)
	if err == nil {
		s.answers.Store(serverName(c), answer)
	}
	return err
}

func (s *solver) CleanUp(_ context.Context, c acme.Challenge) error {
	s.answers.Delete(serverName(c))
	return nil
}

func (s *solver) certificate(name string) (*tls.Certificate, error) {
	if answer, ok := s.answers.Load(strings.ToLower(name)); ok {
		return answer.(*tls.Certificate), nil
	}
	return nil, errors.New("no ACME challenge is under way for that name")
}

// serverName returns the name that a challenge's handshake asks for. For an address, that is its reverse
// name (RFC 8738 section 6).
func serverName(c acme.Challenge) string {
	if reverse, err := dns.ReverseAddr(c.Identifier.Value); err == nil {
		return strings.TrimSuffix(reverse, ".")
	}
	return strings.ToLower(c.Identifier.Value)
}
