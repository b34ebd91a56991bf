// Package ca is the certificate authority that sandboxes trust, and that signs
// a certificate for each intercepted host.
package ca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/exeat/exeat/rules"
)

const (
	rootLife = 10 * 365 * 24 * time.Hour
	leafLife = 7 * 24 * time.Hour
	// clockSlack is how far a sandbox's clock may be from ours.
	clockSlack = 24 * time.Hour
	// maxLeaves bounds the cache, since a sandbox picks the names. Past it, the
	// leaf that was used longest ago is signed again when next needed.
	maxLeaves = 4096
	// maxCommonName is ub-common-name of RFC 5280.
	maxCommonName = 64
)

// An Authority signs leaves under one root.
type Authority struct {
	root    *x509.Certificate
	rootKey *ecdsa.PrivateKey
	leafKey *ecdsa.PrivateKey
	leaves  *lru.Cache[rules.Host, *tls.Certificate]
}

// New makes an authority whose key lives only in memory.
func New() (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		// Trust stores look roots up by name, so each needs its own.
		Subject:               pkix.Name{Organization: []string{"Exeat"}, CommonName: "Exeat CA " + rand.Text()[:10]},
		NotBefore:             now.Add(-clockSlack),
		NotAfter:              now.Add(rootLife),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	root, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return newAuthority(root, key)
}

func newAuthority(root *x509.Certificate, rootKey *ecdsa.PrivateKey) (*Authority, error) {
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leaves, err := lru.New[rules.Host, *tls.Certificate](maxLeaves)
	return &Authority{root: root, rootKey: rootKey, leafKey: leafKey, leaves: leaves}, err
}

// PEM is the root certificate.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Raw})
}

// Leaf returns a certificate for host and no other name, so that no client
// carries requests for two hosts over one connection.
func (a *Authority) Leaf(host rules.Host) (*tls.Certificate, error) {
	now := time.Now()
	if cert, ok := a.leaves.Get(host); ok && now.After(cert.Leaf.NotBefore) && now.Add(clockSlack).Before(cert.Leaf.NotAfter) {
		return cert, nil
	}
	template, err := a.leafTemplate(host, now)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, a.leafKey.Public(), a.rootKey)
	if err != nil {
		return nil, fmt.Errorf("signing a certificate for %s: %w", host, err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	cert := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey, Leaf: leaf}
	a.leaves.Add(host, cert)
	return cert, nil
}

func (a *Authority) leafTemplate(host rules.Host, now time.Time) (*x509.Certificate, error) {
	public, err := a.leafKey.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	keyID := sha256.Sum256(public)
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Exeat"}},
		NotBefore:             now.Add(-clockSlack),
		NotAfter:              now.Add(leafLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		SubjectKeyId:          keyID[:20], // RFC 7093 section 2, method 1
	}
	if name := host.String(); len(name) <= maxCommonName {
		template.Subject.CommonName = name
	}
	if addr, ok := host.Addr(); ok {
		template.IPAddresses = []net.IP{addr.AsSlice()}
	} else {
		template.DNSNames = []string{host.String()}
	}
	return template, nil
}
