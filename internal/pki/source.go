package pki

import (
	"cmp"
	"context"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/upstream"
)

// A Source says where a new CA comes from. The zero Source makes a root here.
type Source struct {
	// Cert is a file with the operator's CA and its chain. Key is the file with
	// its key, if that is another.
	Cert, Key string
	// Vault is a PKI mount, or an issuer in one, that signs a key made here.
	Vault string
	// TTL, if set, is the lifetime of a CA that is not the operator's.
	TTL time.Duration
	// Dialer reaches Vault.
	Dialer upstream.Dialer
}

// obtain loads the operator's CA, has Vault sign a new one, or makes a root.
func (s Source) obtain(ctx context.Context) (*issuer, error) {
	switch {
	case s.Cert != "":
		return s.load()
	case s.Vault != "":
		i, err := signedByVault(ctx, s.Dialer, s.vaultPath(), cmp.Or(s.TTL, intermediateLifetime))
		if err != nil {
			return nil, fmt.Errorf("--ca-vault %s: %w", s.Vault, err)
		}
		return i, nil
	}
	return newRootIssuer(cmp.Or(s.TTL, rootLifetime))
}

func (s Source) vaultPath() string { return strings.Trim(s.Vault, "/") }

// matches reports whether the active CA is the one that the source names, so that a gateway never signs
// with another CA than its flags say.
func (s Source) matches(active *issuer) (bool, error) {
	if s.Cert != "" {
		named, err := s.load()
		return err == nil && named.chain[0].Equal(active.chain[0]), err
	}
	return s.Vault == "" || active.source == fromVault+s.vaultPath(), nil
}

// load reads the operator's CA from its files, and checks that it can sign.
func (s Source) load() (*issuer, error) {
	certs, err := readPEM(s.Cert, certificatesIn)
	if err != nil {
		return nil, fmt.Errorf("%w; give --ca-cert a PEM file with the CA's certificate and its chain", err)
	}
	key, err := readPEM(cmp.Or(s.Key, s.Cert), keyIn)
	if err != nil {
		return nil, fmt.Errorf("%w; give --ca-key a PEM file with the CA's key, unencrypted", err)
	}
	i, err := newIssuer(certs, key, fromOperator)
	if err == nil {
		err = i.selfTest()
	}
	if err != nil {
		const format = "%s: %w; give --ca-cert a valid CA with its chain up to the root, and --ca-key its key"
		return nil, fmt.Errorf(format, s.Cert, err)
	}
	return i, nil
}

// readPEM reads a PEM file, and returns what pick takes from its blocks.
func readPEM[T any](path string, pick func([]*pem.Block) (T, error)) (picked T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return picked, err
	}
	blocks, err := blocksOf(data)
	if err == nil {
		picked, err = pick(blocks)
	}
	if err != nil {
		return picked, fmt.Errorf("%s: %w", path, err)
	}
	return picked, nil
}
