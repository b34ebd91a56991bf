// Package vaultssh is the source of SSH keys that are made for one task, and that Vault's SSH engine certifies.
// The private key exists only in the gateway's memory, so a certificate is of no use once its task has ended.
package vaultssh

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/sshkey"
	"github.com/exeat/exeat/internal/source/vault"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
)

// Kind is the source {vault_ssh: MOUNT/sign/ROLE}.
var Kind = source.Kind{
	Name:   "vault_ssh",
	Mints:  true,
	Yields: source.SSHKey,
	Schema: source.Schema{
		Description: "The path at which Vault's SSH engine signs a key that is made for the task.",
		Example:     "ssh/sign/deploy",
	},
	Decode:      decode,
	Bind:        vault.Kind.Bind,
	Inputs:      vault.Kind.Inputs,
	NewProvider: func(e source.Environment) source.Provider { return provider{e.Vault} },
}

func decode(d *source.Decoder, from strictyaml.Object) credentials.Source {
	written, ok := d.Text(from.Fields["vault_ssh"], "vault_ssh")
	path := strings.Trim(written.Value, "/")
	if ok && !strings.Contains(path, "/sign/") {
		d.Fail(written.At, "vault_ssh is the path at which a role signs; write MOUNT/sign/ROLE, as in ssh/sign/deploy")
	}
	return credentials.Source{Location: path}
}

// provider implements [source.Provider].
type provider struct{ vault source.VaultProvider }

// Open makes a key, and returns the source of its certificates.
func (p provider) Open(spec credentials.Source, host source.Host) (source.Source, error) {
	writer, err := p.vault.OpenWriter(host)
	if err != nil {
		return source.Source{}, err
	}
	secret, err := newKey()
	if err != nil {
		return source.Source{}, err
	}
	signer, err := sshkey.Parse(secret)
	if err != nil {
		return source.Source{}, err
	}
	c := &certifier{vault: writer, path: spec.Location, principal: spec.SSH.User, secret: secret, signer: signer}
	return source.Source{Fetch: c.fetch}, nil
}

func newKey() (source.Secret, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return source.Secret{}, err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return source.Secret{}, err
	}
	return source.UncheckedSecret(strings.TrimSpace(string(pem.EncodeToMemory(block)))), nil
}

// A certifier has one key signed by one role, as often as it is asked to.
type certifier struct {
	vault           source.VaultWriter
	path, principal string
	secret          source.Secret
	signer          ssh.Signer
	// omitsKeyID is set once the role has signed only without a key id.
	omitsKeyID bool
}

func (c *certifier) fetch(ctx context.Context) (*source.Lease, error) {
	data, err := c.sign(ctx)
	if errors.Is(err, source.ErrVaultRejected) {
		return nil, fmt.Errorf("vault_ssh %s: %w; check that the role exists, has allow_user_certificates, "+
			"has %q in allowed_users, and allows Ed25519 keys", c.path, err, c.principal)
	}
	if err != nil {
		return nil, fmt.Errorf("vault_ssh %s: %w", c.path, err)
	}
	lease, err := c.leaseOf(source.Member[string](data, "signed_key"), time.Now())
	if err != nil {
		return nil, fmt.Errorf("vault_ssh %s: the reply's signed_key: %w", c.path, err)
	}
	return lease, nil
}

// sign asks for a certificate whose key id names the task, so that the server's log does too. A role without
// allow_user_key_ids rejects that, and then chooses the key id itself.
func (c *certifier) sign(ctx context.Context) (source.Object, error) {
	request := map[string]string{
		"public_key":       string(ssh.MarshalAuthorizedKey(c.signer.PublicKey())),
		"cert_type":        "user",
		"valid_principals": c.principal,
	}
	if !c.omitsKeyID {
		request["key_id"] = "exeat-" + c.vault.Task()
		data, err := c.vault.Write(ctx, c.path, request)
		if !errors.Is(err, source.ErrVaultRejected) {
			return data, err
		}
		delete(request, "key_id")
	}
	data, err := c.vault.Write(ctx, c.path, request)
	c.omitsKeyID = err == nil
	return data, err
}

// leaseOf returns the lease for a certificate. It is due for a successor after two thirds of its lifetime.
func (c *certifier) leaseOf(text string, now time.Time) (*source.Lease, error) {
	key, err := sshkey.ParsePublicKey([]byte(text))
	if err != nil {
		return nil, err
	}
	certificate, ok := key.(*ssh.Certificate)
	if !ok {
		return nil, errors.New("it is not a certificate")
	}
	certified, err := sshkey.Certify(c.signer, certificate)
	if err != nil {
		return nil, err
	}
	end := min(certificate.ValidBefore, uint64(now.Add(source.MaxLifetime).Unix()))
	lifetime := time.Unix(int64(end), 0).Sub(now)
	if lifetime <= 0 {
		return nil, errors.New("it has expired already; check the clocks of Vault and of this machine")
	}
	return &source.Lease{
		Secret:  c.secret,
		Signers: func(context.Context) ([]ssh.Signer, error) { return []ssh.Signer{certified}, nil },
		Refresh: now.Add(lifetime * 2 / 3),
		Expires: now.Add(source.UsableLifetime(lifetime)),
	}, nil
}
