package sshagent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/exeat/exeat/internal/source/sshkey"
)

const (
	listTimeout = 5 * time.Second
	// signTimeout leaves a person time to confirm, or to touch a security key.
	signTimeout = time.Minute
)

// A client calls an SSH agent. Each call has a connection of its own, so the agent may restart in between.
type client struct{ socket string }

// An identity is a key or a certificate that an agent has.
type identity struct {
	key ssh.PublicKey
	// fingerprint is that of the bare key.
	fingerprint string
	comment     string
}

// list returns the agent's identities, apart from those of unknown types.
func (c client) list(ctx context.Context) ([]identity, error) {
	var keys []*agent.Key
	err := c.call(ctx, listTimeout, func(a agent.ExtendedAgent) (err error) {
		keys, err = a.List()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("the SSH agent at %s cannot be used: %w; check it with ssh-add -l", c.socket, err)
	}
	var identities []identity
	for _, listed := range keys {
		if key, err := ssh.ParsePublicKey(listed.Blob); err == nil {
			fingerprint := ssh.FingerprintSHA256(sshkey.Bare(key))
			identities = append(identities, identity{key: key, fingerprint: fingerprint, comment: listed.Comment})
		}
	}
	return identities, nil
}

func (c client) sign(ctx context.Context, key ssh.PublicKey, data []byte, algorithm string) (*ssh.Signature, error) {
	var flags agent.SignatureFlags
	switch algorithm {
	case ssh.KeyAlgoRSASHA256:
		flags = agent.SignatureFlagRsaSha256
	case ssh.KeyAlgoRSASHA512:
		flags = agent.SignatureFlagRsaSha512
	}
	var signature *ssh.Signature
	err := c.call(ctx, signTimeout, func(a agent.ExtendedAgent) (err error) {
		signature, err = a.SignWithFlags(key, data, flags)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("the SSH agent gave no signature: %w; if it asks for confirmation, give that within %v",
			err, signTimeout)
	}
	return signature, nil
}

// call runs one exchange with the agent, and gives up when ctx ends or the timeout is over.
func (c client) call(ctx context.Context, timeout time.Duration, exchange func(agent.ExtendedAgent) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errors.New("it did not answer in time"))
	defer cancel()
	conn, err := net.Dial("unix", c.socket) // It does not wait, even if the agent's queue is full.
	if err != nil {
		return err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	err = exchange(agent.NewClient(conn))
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
