// Package sshkey turns the lease of an SSH key into signers, whatever its source.
package sshkey

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/file"
	"github.com/exeat/exeat/rules/credentials"
)

// Signers returns what to offer to a server, in order: the key's certificates, and then the bare key. The context
// also bounds each later signature. An error may name a path, and so is for the operator and not for a sandbox.
func Signers(ctx context.Context, lease *source.Lease) ([]ssh.Signer, error) {
	if lease.Signers != nil {
		return lease.Signers(ctx)
	}
	signer, err := Parse(lease.Secret)
	if err != nil {
		return nil, err
	}
	return []ssh.Signer{signer}, nil
}

// Fetch wraps the fetch of a source that a policy uses as an SSH key. It fails unless the secret is such a key. It
// passes to scrub what a search for the secret's whole text would miss.
func Fetch(fetch source.Fetch, spec credentials.Source, scrub func(source.Secret)) source.Fetch {
	return func(ctx context.Context) (*source.Lease, error) {
		lease, err := source.AcceptPEM(fetch)(ctx)
		if err != nil && lease != nil {
			return lease, fmt.Errorf("%w (give a key in OpenSSH's format or PEM, or %s)", err, agentAdvice)
		}
		if err != nil || lease.Signers != nil {
			return lease, err
		}
		signer, err := Parse(lease.Secret)
		if err != nil {
			return lease, source.AsWithdrawn(err)
		}
		if part, found := privatePart(source.PEMOf(lease.Secret)); found {
			scrub(part)
		}
		lease.Signers = func(context.Context) ([]ssh.Signer, error) {
			if spec.Kind == file.Kind.Name && spec.Field == "" {
				return withCertificate(signer, spec.Location+"-cert.pub"), nil
			}
			return []ssh.Signer{signer}, nil
		}
		return lease, nil
	}
}

// Parse returns the signer for a private key in OpenSSH's format or in PEM. The text may have been put on one line
// with base64, or with \n for each line break.
func Parse(secret source.Secret) (ssh.Signer, error) {
	text := source.PEMOf(secret)
	// The library's errors are not passed on, since they may quote the text.
	key, err := ssh.ParsePrivateKey(text)
	if errors.As(err, new(*ssh.PassphraseMissingError)) {
		return nil, errors.New("the SSH key has a passphrase; " + agentAdvice)
	}
	if err == nil {
		return NewLocalSigner(key)
	}
	if _, err := ParsePublicKey(text); err == nil {
		return nil, errors.New("this is a public key; give the private key, or " + agentAdvice)
	}
	return nil, errors.New("the SSH key cannot be read; give an Ed25519, ECDSA or RSA private key. " +
		"If it is encrypted or on a security key, " + agentAdvice)
}

const agentAdvice = `load it with ssh-add, and write "from: {ssh_agent: PATH.pub}"`

// withCertificate returns the signer, after one for its certificate if the file at path has that. Like OpenSSH, it
// goes on without a certificate that it cannot use. The file is read each time, since other tools renew it.
func withCertificate(signer ssh.Signer, path string) []ssh.Signer {
	certified, err := readCertificate(signer, path)
	if err == nil {
		return []ssh.Signer{certified, signer}
	}
	if !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("not using the certificate beside an SSH key", "path", path, "error", err)
	}
	return []ssh.Signer{signer}
}

func readCertificate(signer ssh.Signer, path string) (ssh.Signer, error) {
	key, err := ReadPublicKey(path, os.ReadFile)
	if err != nil {
		return nil, err
	}
	return Certify(signer, key)
}

// Certify returns a signer that presents certificate, which must be one for the signer's key.
func Certify(signer ssh.Signer, certificate ssh.PublicKey) (ssh.Signer, error) {
	parsed, ok := certificate.(*ssh.Certificate)
	if !ok || parsed.CertType != ssh.UserCert {
		return nil, errors.New("it is not a user's certificate")
	}
	return ssh.NewCertSigner(parsed, signer)
}
