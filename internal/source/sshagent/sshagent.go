package sshagent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/sshkey"
	"github.com/exeat/exeat/rules/credentials"
)

// provider implements [source.Provider].
type provider struct {
	// readFile, if set, refuses a file that a sandbox could have changed, and so made to name another key.
	readFile func(path string) ([]byte, error)
}

// Open returns the source for the key that spec names. Its lease has no secret and no end, so a task keeps the key
// that it started with, whichever key has that comment later.
func (p provider) Open(spec credentials.Source, _ source.Host) (source.Source, error) {
	socket := os.Getenv(socketVariable)
	if socket == "" {
		return source.Source{}, errors.New("ssh_agent needs an SSH agent, and " + socketVariable +
			" is not set; export it where exeat starts")
	}
	name, err := p.keyName(spec.Location)
	if err != nil {
		return source.Source{}, err
	}
	a := client{socket: socket}
	fetch := func(ctx context.Context) (*source.Lease, error) {
		identities, err := a.list(ctx)
		if err != nil {
			return nil, err
		}
		fingerprint, err := choose(identities, name)
		if err != nil {
			return nil, fmt.Errorf("ssh_agent %q: %w", errtext.Clip(spec.Location), err)
		}
		signers := func(ctx context.Context) ([]ssh.Signer, error) { return a.signers(ctx, fingerprint) }
		return &source.Lease{Signers: signers}, nil
	}
	return source.Source{Fetch: fetch, IsLocal: true}, nil
}

// keyName returns the fingerprint or the comment that a source's location stands for.
func (p provider) keyName(location string) (string, error) {
	if key, err := sshkey.ParsePublicKey([]byte(location)); err == nil {
		return ssh.FingerprintSHA256(key), nil
	}
	if !strings.HasPrefix(location, "/") {
		return location, nil
	}
	read := os.ReadFile
	if p.readFile != nil {
		read = p.readFile
	}
	key, err := sshkey.ReadPublicKey(strings.TrimSuffix(location, publicSuffix)+publicSuffix, read)
	if err != nil {
		return "", fmt.Errorf("ssh_agent: %w", err)
	}
	return ssh.FingerprintSHA256(sshkey.Bare(key)), nil
}

// choose returns the fingerprint of the one key that has name as its fingerprint or its comment.
func choose(identities []identity, name string) (string, error) {
	var found []string
	for _, one := range identities {
		label := one.comment
		if strings.HasPrefix(name, fingerprintPrefix) {
			label = one.fingerprint
		}
		if label == name && !slices.Contains(found, one.fingerprint) {
			found = append(found, one.fingerprint)
		}
	}
	switch len(found) {
	case 0:
		return "", errors.New("the agent has no such key; see its keys with ssh-add -l, and load one with ssh-add")
	case 1:
		return found[0], nil
	}
	return "", fmt.Errorf("%d of the agent's keys have that comment; write one of their fingerprints: %s",
		len(found), strings.Join(found, ", "))
}

// signers returns a signer for each certificate that the agent has for a key, and then one for the key itself.
func (c client) signers(ctx context.Context, fingerprint string) ([]ssh.Signer, error) {
	identities, err := c.list(ctx)
	if err != nil {
		return nil, err
	}
	var certified, bare []ssh.Signer
	for _, one := range identities {
		if one.fingerprint != fingerprint {
			continue
		}
		signer, err := sshkey.NewSigner(one.key, func(data []byte, algorithm string) (*ssh.Signature, error) {
			return c.sign(ctx, one.key, data, algorithm)
		})
		if err != nil {
			return nil, err
		}
		if _, isCertificate := one.key.(*ssh.Certificate); isCertificate {
			certified = append(certified, signer)
		} else {
			bare = append(bare, signer)
		}
	}
	if len(certified)+len(bare) == 0 {
		return nil, fmt.Errorf("the SSH agent is locked or has lost the key %s; load it with ssh-add", fingerprint)
	}
	return append(certified, bare...), nil
}
