package ssh

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/source/sshkey"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// loginTimeout leaves a person a minute to confirm the use of an agent's key.
const loginTimeout = 90 * time.Second

// logIn verifies the origin's host key, and then authenticates with the credential.
func (c *connection) logIn(
	credential intercept.Credential,
) (ssh.Conn, <-chan ssh.NewChannel, <-chan *ssh.Request, error) {
	dest := c.conn.Destination()
	known, err := findHostKeys(c.conn.Service(), dest, c.config.ReadFile)
	if err != nil {
		return nil, nil, nil, err
	}
	signers, err := sshkey.Signers(c.ctx, credential.Lease)
	if err != nil {
		return nil, nil, nil, c.unusableKey()
	}
	var isVerified atomic.Bool
	config := &ssh.ClientConfig{
		Config:            ssh.Config{KeyExchanges: ssh.SupportedAlgorithms().KeyExchanges},
		ClientVersion:     "SSH-2.0-Exeat",
		User:              credential.User,
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(signers...)},
		HostKeyAlgorithms: known.algorithms(),
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			err := known.check(key)
			isVerified.Store(err == nil)
			return err
		},
	}
	_ = c.fromOrigin.SetDeadline(time.Now().Add(loginTimeout))
	origin, channels, requests, err := ssh.NewClientConn(c.fromOrigin, dest.HostPort(), config)
	if err != nil {
		return nil, nil, nil, c.explainLogin(err, credential.User, isVerified.Load())
	}
	_ = c.fromOrigin.SetDeadline(time.Time{})
	return origin, channels, requests, nil
}

// explainLogin classifies the error of a login, whose text the origin may have chosen.
func (c *connection) explainLogin(err error, user string, isVerified bool) error {
	if refusal, ok := errors.AsType[*rules.Refusal](err); ok {
		return refusal
	}
	if _, ok := errors.AsType[*sshkey.SignError](err); ok {
		return c.unusableKey()
	}
	if _, isNetwork := errors.AsType[*net.OpError](err); isNetwork || errors.Is(err, io.EOF) {
		return err
	}
	origin := c.conn.Destination().HostPort()
	if isVerified {
		return &rules.Refusal{
			Reason:  rules.CredentialUnavailable,
			Message: fmt.Sprintf("%s does not accept the key of service %s for user %s", origin, c.serviceName(), user),
			Hint:    "the gateway's operator can check the credential's user, and authorize its key there",
		}
	}
	return &rules.Refusal{
		Reason:  rules.UpstreamUnreachable,
		Message: origin + " does not speak SSH with algorithms that the gateway accepts",
		Hint:    "the gateway's operator can check the port; the server must offer more than SHA-1",
	}
}

func (c *connection) unusableKey() error {
	return &rules.Refusal{
		Reason:  rules.CredentialUnavailable,
		Message: fmt.Sprintf("the SSH key of service %s cannot sign", c.serviceName()),
		Hint:    "the gateway's operator can check the key, or unlock the agent and confirm its use",
	}
}

func (c *connection) serviceName() string { return c.conn.Service().Name() }
