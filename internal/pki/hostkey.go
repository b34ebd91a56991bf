package pki

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"
)

// The gateway's SSH host key is derived from the CA's key. So it needs no storage, is the same after a restart and
// on every gateway of a fleet, and is staged and rotated with the CA.

// hostKeyLabel is part of the derivation, so changing it changes every gateway's key.
const hostKeyLabel = "exeat ssh host key v1"

// SSHHostKey returns the key with which the gateway ends SSH.
func (a *Authority) SSHHostKey() (ed25519.PrivateKey, error) { return a.active.sshHostKey() }

// SSHHostKey returns the host key of the active CA.
func (f *Follower) SSHHostKey() (ed25519.PrivateKey, error) {
	authority, _ := f.Current() // The last good CA stays in use; those who export it report the error.
	return authority.SSHHostKey()
}

// KnownHosts returns a known_hosts file that trusts the host key of the active CA, and that of a staged one, to
// certify any host. Unlike a plain entry, that does not contradict the key of a host that the gateway only relays.
func (a *Authority) KnownHosts() []byte {
	var lines strings.Builder
	for _, i := range []*issuer{a.active, a.staged} {
		if i == nil {
			continue
		}
		// A CA with no host key is left out. Each connection then fails with that error.
		key, err := i.sshHostKey()
		if err != nil {
			continue
		}
		public, _ := ssh.NewPublicKey(key.Public()) // It takes every Ed25519 key.
		fmt.Fprintf(&lines, "@cert-authority * %s", ssh.MarshalAuthorizedKey(public))
	}
	return []byte(lines.String())
}

func (i *issuer) sshHostKey() (ed25519.PrivateKey, error) {
	secret, err := x509.MarshalPKCS8PrivateKey(i.key)
	if err != nil {
		return nil, err
	}
	seed, err := hkdf.Key(sha256.New, secret, nil, hostKeyLabel, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}
