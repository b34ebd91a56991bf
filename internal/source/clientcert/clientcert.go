// Package clientcert reads the certificates and keys that the gateway presents to origins. Its errors quote
// nothing of them but their dates.
package clientcert

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/source"
)

// These are the roles of the two halves of a stored certificate. They keep a half apart from any secret that is sent.
const (
	RoleCert = "client_certificate.cert"
	RoleKey  = "client_certificate.key"
)

// ErrMismatch says that a certificate is for another key.
var ErrMismatch = errors.New("the key does not belong to the certificate; " +
	"give the matching key, and put your own certificate first in its chain")

// Fetch wraps the fetch of a stored source, so that its leases have the half of a certificate that the role names.
// It returns the fetch of any other role as it is.
func Fetch(role string, fetch source.Fetch, host source.Host) source.Fetch {
	var read func(*source.Lease) error
	switch role {
	case RoleCert:
		read = ReadChain
	case RoleKey:
		scrub := host.NewScrubList()
		read = func(lease *source.Lease) error { return ReadKey(lease, scrub) }
	default:
		return fetch
	}
	return func(ctx context.Context) (*source.Lease, error) {
		lease, err := source.AcceptPEM(fetch)(ctx)
		if err != nil && lease != nil {
			return lease, fmt.Errorf("%w (it must be PEM)", err)
		}
		if err != nil {
			return nil, err
		}
		if lease.Revoke != nil {
			return lease, source.Withdrawn("this source mints its secret; use vault_pki, or a stored certificate")
		}
		if err := read(lease); err != nil {
			return lease, source.AsWithdrawn(err)
		}
		return lease, nil
	}
}

// ReadChain replaces the lease's secret by the certificates in it. Those are public, and so must not be scrubbed.
func ReadChain(lease *source.Lease) error {
	half := new(tls.Certificate)
	for _, block := range blocksOf(lease.Secret) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		parsed, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return errors.New("a certificate is damaged; export it again")
		}
		if half.Leaf == nil {
			half.Leaf = parsed
		}
		half.Certificate = append(half.Certificate, block.Bytes)
	}
	// The decoder skips a block that it cannot read, which would leave the chain short.
	if bytes.Count(source.PEMOf(lease.Secret), []byte("-----BEGIN CERTIFICATE-----")) > len(half.Certificate) {
		return errors.New("a certificate is damaged, or its BEGIN line has something in front; " +
			"join the files again, with a line break and no byte order mark between them")
	}
	if half.Leaf == nil {
		return errors.New("there is no certificate; give it as PEM, or as PEM in base64")
	}
	lease.Secret = source.Secret{}
	lease.Certificate = func() *tls.Certificate { return half }
	return nil
}

// ReadKey gives the lease the private key in its secret. It passes to scrub what the secret's own text would miss.
func ReadKey(lease *source.Lease, scrub func(source.Secret)) error {
	blocks := blocksOf(lease.Secret)
	for _, block := range blocks {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		if block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "" {
			return errors.New("the key has a passphrase; remove it with: openssl pkey -in KEY -out NEW")
		}
		alone := source.UncheckedSecret(strings.TrimSpace(string(pem.EncodeToMemory(block))))
		key, _, err := source.ParsePrivateKey(alone)
		if err != nil {
			return err
		}
		// The certificates that share the key's file are public.
		if len(blocks) > 1 && strings.Contains(lease.Secret.Reveal(), "\n") {
			lease.Secret = alone
		}
		scrub(privatePart(block.Bytes, key))
		half := &tls.Certificate{PrivateKey: key}
		lease.Certificate = func() *tls.Certificate { return half }
		return nil
	}
	return errors.New("there is no private key; give it as PEM, or as PEM in base64")
}

// privatePart returns a key in base64, without the lines around it. The scrubber also searches for the end of a long
// secret by itself. An elliptic key ends with its public half, which its certificate has too, so that is left off.
func privatePart(der []byte, key any) source.Secret {
	const ellipticLength = 144 // The private half of a key on the largest curve ends before this.
	text := base64.RawStdEncoding.EncodeToString(der)
	if _, isRSA := key.(*rsa.PrivateKey); !isRSA {
		text = text[:min(len(text), ellipticLength)]
	}
	return source.UncheckedSecret(text)
}

func blocksOf(secret source.Secret) (blocks []*pem.Block) {
	for block, rest := pem.Decode(source.PEMOf(secret)); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	return blocks
}

// Join returns the certificate that has the chain of one half and the key of the other.
func Join(chain, key *tls.Certificate) (*tls.Certificate, error) {
	signer, isSigner := key.PrivateKey.(crypto.Signer)
	public, canCompare := chain.Leaf.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	if !isSigner || !canCompare || !public.Equal(signer.Public()) {
		return nil, ErrMismatch
	}
	return &tls.Certificate{Certificate: chain.Certificate, Leaf: chain.Leaf, PrivateKey: signer}, nil
}

// CheckDates fails unless the certificate is valid at now.
func CheckDates(leaf *x509.Certificate, now time.Time) error {
	switch {
	case now.After(leaf.NotAfter):
		return fmt.Errorf("it expired at %s; renew it", leaf.NotAfter.UTC().Format(time.RFC3339))
	case now.Before(leaf.NotBefore):
		return fmt.Errorf("it is not valid before %s; check the gateway's clock",
			leaf.NotBefore.UTC().Format(time.RFC3339))
	}
	return nil
}
