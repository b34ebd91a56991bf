package broker

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/source/sshkey"
)

// SigningCredential is the name under which the key that signs commits is recorded.
const SigningCredential = "signing"

// addSigningKey adds the source of the key that signs commits, if the policy has one.
func (d *draft) addSigningKey() error {
	spec, ok := d.policy.SigningKey()
	if !ok {
		return nil
	}
	if _, err := d.addSource(spec, SigningCredential); err != nil {
		return fmt.Errorf("the key for signing: %w", err)
	}
	return nil
}

// SigningKey returns the key that signs commits, without any certificate. The context also bounds its signatures.
// The caller must check what it signs, since the same key may log in to servers. The error is for the operator.
func (b *Broker) SigningKey(ctx context.Context) (ssh.Signer, error) {
	current := b.snapshot.Load()
	spec, _ := current.policy.SigningKey()
	cache := current.caches[sourceID{spec: spec}]
	if cache == nil {
		return nil, errors.New("the policy has no key for signing")
	}
	lease, err := cache.lease(ctx)
	if err != nil {
		return nil, err
	}
	signers, err := sshkey.Signers(ctx, lease)
	if err != nil {
		return nil, err
	}
	bare := signers[len(signers)-1]
	if _, isCertificate := bare.PublicKey().(*ssh.Certificate); isCertificate {
		return nil, errors.New("the SSH agent has only a certificate for the key; load the key itself with ssh-add")
	}
	return bare, nil
}
