package source

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/golang-jwt/jwt/v5"
)

// A pemError refuses a private key as a secret to send. It carries the key, which only [AcceptPEM] takes out.
type pemError struct{ key Secret }

func (pemError) Error() string {
	return "the secret holds a line break, so no request can carry it; " +
		"a private key goes under key in oauth2 or github_app"
}

func isPEM(value string) bool {
	hasLines := strings.Contains(strings.TrimSpace(value), "\n")
	hasBlock := strings.Contains(value, "PRIVATE KEY-----") || strings.Contains(value, "CERTIFICATE-----")
	return len(value) <= MaxSecretSize && hasLines && hasBlock
}

// ParseSecret is [NewSecret] for a value that may also be a private key in PEM. It fails for such
// a key, but a fetch that returns that error along with a lease can be wrapped by [PrivateKey].
func ParseSecret(value string) (Secret, error) {
	if isPEM(value) {
		return Secret{}, pemError{UncheckedSecret(strings.TrimSpace(value))}
	}
	return NewSecret(value)
}

// AcceptPEM wraps a fetch whose secret is never sent, and so may be a private key with line breaks.
func AcceptPEM(fetch Fetch) Fetch {
	return func(ctx context.Context) (*Lease, error) {
		lease, err := fetch(ctx)
		if refused, ok := errors.AsType[pemError](err); ok && lease != nil {
			lease.Secret = refused.key
			err = nil
		}
		return lease, err
	}
}

// PrivateKey wraps a fetch whose secret must be a key that signs.
func PrivateKey(fetch Fetch) Fetch {
	return func(ctx context.Context) (*Lease, error) {
		lease, err := AcceptPEM(fetch)(ctx)
		if err == nil {
			_, _, err = ParsePrivateKey(lease.Secret)
		}
		return lease, err
	}
}

// ParsePrivateKey returns the key in a secret, and the method with which it signs. The secret is
// PEM, which may have been put on one line with base64 or with \n for each line break.
func ParsePrivateKey(secret Secret) (any, jwt.SigningMethod, error) {
	block, rest := pem.Decode(PEMOf(secret))
	for block != nil && !strings.HasSuffix(block.Type, "PRIVATE KEY") {
		block, rest = pem.Decode(rest)
	}
	if block == nil {
		return nil, nil, errors.New("this is not a private key; give it as PEM, or as PEM in base64")
	}
	switch key := parseDER(block.Bytes).(type) {
	case *rsa.PrivateKey:
		return key, jwt.SigningMethodRS256, nil
	case ed25519.PrivateKey:
		return key, jwt.SigningMethodEdDSA, nil
	case *ecdsa.PrivateKey:
		if method := jwt.GetSigningMethod(fmt.Sprintf("ES%d", min(key.Params().BitSize, 512))); method != nil {
			return key, method, nil
		}
	}
	return nil, nil, errors.New("the private key cannot be read; give an RSA, ECDSA or Ed25519 key with no passphrase")
}

// PEMOf returns the PEM in a secret, which may have been put on one line with base64 or with \n for each line break.
func PEMOf(secret Secret) []byte {
	if decoded, err := base64.StdEncoding.DecodeString(secret.Reveal()); err == nil {
		return decoded
	}
	return []byte(strings.ReplaceAll(secret.Reveal(), `\n`, "\n"))
}

// parseDER returns the key in any of the three usual formats, or nil.
func parseDER(der []byte) any {
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key
	}
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return key
	}
	return nil
}
