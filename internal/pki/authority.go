// Package pki is the certificate authority that sandboxes trust, and that signs a certificate for each
// intercepted host. A [Store] keeps the CA in the state directory, a [Follower] tracks changes to that
// file, and an [Authority] signs. [NewRoot] and [Sign] also serve the admin listener's separate root.
package pki

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/exeat/exeat/rules"
)

const (
	rootLifetime = 10 * 365 * 24 * time.Hour
	leafLifetime = 7 * 24 * time.Hour
	// clockSlack is how far a sandbox's clock may be from ours.
	clockSlack = 24 * time.Hour
	// maxLeaves bounds the cache, since a sandbox picks the names. Past it, the
	// leaf that was used longest ago is signed again when next needed.
	maxLeaves = 4096
	// maxCommonName is ub-common-name of RFC 5280.
	maxCommonName = 64
)

// An Authority signs leaves with the active CA. It also exports the root of the staged CA, if there is one.
type Authority struct {
	active  *issuer
	staged  *issuer // nil if there is none
	roots   []byte
	leafKey *ecdsa.PrivateKey
	leaves  *lru.Cache[rules.Host, *tls.Certificate]
	list    atomic.Pointer[signedList]
}

// New makes an authority whose key lives only in memory.
func New() (*Authority, error) {
	active, err := newRootIssuer(rootLifetime)
	if err != nil {
		return nil, err
	}
	return newAuthority(contents{active: active})
}

func newAuthority(c contents) (*Authority, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	roots := EncodeCertificates(c.active.root())
	if c.staged != nil && !c.staged.root().Equal(c.active.root()) {
		roots = append(roots, EncodeCertificates(c.staged.root())...)
	}
	leaves, err := lru.New[rules.Host, *tls.Certificate](maxLeaves)
	return &Authority{active: c.active, staged: c.staged, roots: roots, leafKey: key, leaves: leaves}, err
}

// PEM returns the roots that a sandbox must trust: that of the active CA, and that of a staged one.
func (a *Authority) PEM() []byte { return slices.Clone(a.roots) }

// Fingerprint returns the SHA-256 fingerprint of the CA that signs.
func (a *Authority) Fingerprint() string { return fingerprint(a.active.chain[0]) }

// Expires returns the earliest expiry of any certificate in the active CA's chain.
func (a *Authority) Expires() time.Time { return a.active.expires() }

// Leaf returns a certificate for host and no other name, so that no client
// carries requests for two hosts over one connection.
func (a *Authority) Leaf(host rules.Host) (*tls.Certificate, error) {
	now := time.Now()
	if err := a.active.validAt(now); err != nil {
		return nil, err
	}
	if cert, ok := a.leaves.Get(host); ok && a.isFresh(cert.Leaf, now) {
		return cert, nil
	}
	template, err := a.leafTemplate(host, now)
	if err != nil {
		return nil, err
	}
	leaf, err := Sign(template, a.leafKey.Public(), a.active.chain[0], a.active.key)
	if err != nil {
		return nil, fmt.Errorf("signing a certificate for %s: %w", host, err)
	}
	cert := &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: leafKey{a.leafKey, a}, Leaf: leaf}
	for _, intermediate := range a.active.chain[:len(a.active.chain)-1] {
		cert.Certificate = append(cert.Certificate, intermediate.Raw)
	}
	a.leaves.Add(host, cert)
	return cert, nil
}

// isFresh reports whether a cached leaf can still be served. One that expires with its CA stays fresh,
// since a new leaf could not last longer.
func (a *Authority) isFresh(leaf *x509.Certificate, now time.Time) bool {
	if !now.After(leaf.NotBefore) {
		return false
	}
	return now.Add(clockSlack).Before(leaf.NotAfter) || leaf.NotAfter.Equal(a.active.expires())
}

// leafTemplate describes the certificate for an intercepted host. It never outlasts the CA.
func (a *Authority) leafTemplate(host rules.Host, now time.Time) (*x509.Certificate, error) {
	public, err := a.leafKey.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	notAfter := now.Add(leafLifetime)
	if caExpires := a.active.expires(); caExpires.Before(notAfter) {
		notAfter = caExpires
	}
	name := host.String()
	template := ServerTemplate([]string{name}, now.Add(-clockSlack), notAfter)
	keyID := sha256.Sum256(public)
	template.SubjectKeyId = keyID[:20] // RFC 7093 section 2, method 1
	if url := a.active.revocationURL(); url != "" {
		template.CRLDistributionPoints = []string{url}
	}
	if len(name) <= maxCommonName {
		template.Subject.CommonName = name
	}
	return template, nil
}
