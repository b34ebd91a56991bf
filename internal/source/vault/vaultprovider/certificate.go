package vaultprovider

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/clientcert"
	"github.com/exeat/exeat/rules/credentials"
)

// CertificateProvider issues client certificates with the PKI engine. It implements [source.Provider] and
// [source.Revoker].
type CertificateProvider struct{ Vault Provider }

// Open returns the source of the certificates that spec asks a role for.
func (p CertificateProvider) Open(spec credentials.Source, host source.Host) (source.Source, error) {
	s, err := p.Vault.session(host)
	if err != nil {
		return source.Source{}, err
	}
	i := &issuer{
		session:    s,
		credential: host.Credential(),
		path:       spec.Location,
		request:    source.SettingsOf[clientcert.Request](spec),
		scrub:      host.NewScrubList(),
	}
	return source.Source{Fetch: i.fetch}, nil
}

var errExpiredAlready = errors.New("the certificate has expired already; check the clocks of Vault and of this machine")

// An issuer gets one task's certificates from one role.
type issuer struct {
	session          *session
	credential, path string
	request          clientcert.Request
	scrub            func(source.Secret)
	// paused follows a valid certificate that was of no use, so that a sandbox in a loop cannot pile them up.
	paused cachedError
}

func (i *issuer) fetch(ctx context.Context) (*source.Lease, error) {
	lease, err := i.issue(ctx)
	// A dead token has issued nothing.
	if lease == nil && errors.Is(err, errDeadToken) {
		lease, err = i.issue(ctx)
	}
	if errors.Is(err, errRejected) {
		err = fmt.Errorf("it was refused; check that the role exists, and allows the name %q and the lifetime",
			i.request.CommonName)
	}
	if err != nil {
		return lease, fmt.Errorf("vault_pki %s: %w", i.path, err)
	}
	return lease, nil
}

func (i *issuer) issue(ctx context.Context) (*source.Lease, error) {
	if time.Now().Before(i.paused.until) {
		return nil, i.paused.err
	}
	s := i.session
	token, err := s.token(ctx)
	if err != nil {
		return nil, err
	}
	requested := time.Now()
	r, err := s.server.client.call(ctx, token.token, i.path, i.request)
	if errors.Is(err, errDeadToken) {
		token.markGone()
	}
	if err != nil {
		return nil, err
	}
	lease, err := i.leaseOf(r.Data)
	if r.LeaseID != "" {
		// The role has generate_lease, so Vault revokes the certificate with its lease or with the task's token.
		minted := s.server.client.leaseGrant(token, r, requested)
		lease.Renewal = minted
		lease.Revoke = s.revoker(minted)
		trackErr := s.track(i.credential, minted)
		maintainErr := s.maintain(ctx, token, minted)
		err = cmp.Or(err, trackErr, maintainErr)
	} else if err == nil {
		record := i.revocationOf(r.Data)
		lease.Revoke = func(ctx context.Context) error { return s.revokeCertificate(ctx, record) }
		lease.Revocation = func() any { return certificateRecord{Certificate: &record} }
	}
	if err != nil && !errors.Is(err, errExpiredAlready) {
		i.paused = cachedError{err, time.Now().Add(uselessMintPause)}
	}
	return lease, err
}

// leaseOf returns the lease for an issued certificate, even with an error. It is due for a successor after two
// thirds of what is left of its lifetime.
func (i *issuer) leaseOf(data source.Object) (*source.Lease, error) {
	texts := append([]string{source.Member[string](data, "certificate")}, source.Member[[]string](data, "ca_chain")...)
	chain := &source.Lease{Secret: source.UncheckedSecret(strings.Join(texts, "\n"))}
	lease := &source.Lease{Secret: source.UncheckedSecret(source.Member[string](data, "private_key"))}
	if err := clientcert.ReadChain(chain); err != nil {
		return lease, errors.New("the reply has no certificate; name a role of the PKI engine")
	}
	if err := clientcert.ReadKey(lease, i.scrub); err != nil {
		return lease, fmt.Errorf("the reply's private_key: %w", err)
	}
	whole, err := clientcert.Join(chain.Certificate(), lease.Certificate())
	if err != nil {
		return lease, err
	}
	now := time.Now()
	lifetime := min(whole.Leaf.NotAfter.Sub(now), source.MaxLifetime)
	if lifetime <= 0 {
		return lease, errExpiredAlready
	}
	lease.Certificate = func() *tls.Certificate { return whole }
	lease.Refresh = now.Add(lifetime * 2 / 3)
	lease.Expires = now.Add(source.UsableLifetime(lifetime))
	return lease, nil
}

// A certificateRecord is the stored record of a certificate that is still to be revoked.
type certificateRecord struct {
	Certificate *certificateRevocation `json:"vault_pki"`
}

// certificateRecordVersion is the version of [certificateRevocation].
const certificateRecordVersion = 1

// A certificateRevocation has all that it takes to revoke a certificate which has no lease.
type certificateRevocation struct {
	Version int    `json:"version"`
	Server  string `json:"vault"`
	Mount   string `json:"mount"`
	// Task and User are those for whom it was issued. The gateway's own token may lack the right to revoke it.
	Task string `json:"task"`
	User string `json:"user,omitempty"`
	// Certificate is whole, since a role with no_store keeps none that a serial number could name.
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

func (i *issuer) revocationOf(data source.Object) certificateRevocation {
	return certificateRevocation{
		Version:     certificateRecordVersion,
		Server:      i.session.server.client.Server(),
		Mount:       clientcert.MountOf(i.path),
		Task:        i.session.task,
		User:        i.session.user,
		Certificate: source.Member[string](data, "certificate"),
		Key:         source.Member[string](data, "private_key"),
	}
}

// revokeCertificate revokes by proof of the key, a right that reaches no other certificate. Without that right, it
// tries the path that revokes any.
func (s *session) revokeCertificate(ctx context.Context, r certificateRevocation) error {
	body := map[string]string{"certificate": r.Certificate, "private_key": r.Key}
	_, err := writer{s}.Write(ctx, r.Mount+"/revoke-with-key", body)
	if errors.Is(err, errDenied) {
		delete(body, "private_key")
		_, err = writer{s}.Write(ctx, r.Mount+"/revoke", body)
	}
	if errors.Is(err, errDenied) {
		return source.Withdrawn("permission denied; give the task's token update on " + r.Mount +
			"/revoke-with-key, or set generate_lease on the role")
	}
	return err
}

// Revoke implements [source.Revoker], with a new token for the task that had the certificate.
func (p CertificateProvider) Revoke(ctx context.Context, record []byte, _ source.KeyReader) error {
	var stored certificateRecord
	if err := json.Unmarshal(record, &stored); err != nil || stored.Certificate == nil {
		return source.ErrOtherKind
	}
	r := *stored.Certificate
	if r.Version != certificateRecordVersion {
		return errors.New("its record is of a version that this Exeat does not know; upgrade")
	}
	s, release, err := p.Vault.Gateway.openTemporarySession(ctx, r.Server, r.Task, r.User)
	if err != nil {
		return err
	}
	defer release()
	return s.revokeCertificate(ctx, r)
}

// openTemporarySession returns a session for a task that is gone. The caller must call release.
func (g *Gateway) openTemporarySession(
	ctx context.Context, serverName, task, user string,
) (_ *session, release func(), _ error) {
	server, err := g.openServer(serverName)
	if err != nil {
		return nil, nil, err
	}
	s, err := g.newSession(server, task, user, nil)
	if err != nil {
		return nil, nil, err
	}
	return s, func() {
		_ = s.Revoke(ctx) // After a failure, Close has the gateway try again.
		s.Close()
	}, nil
}
