package vaultclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/hashicorp/vault/api"

	"github.com/exeat/exeat/internal/upstream"
)

// These are the failures of a call that has no [StatusError].
var (
	ErrUntrusted   = errors.New("the server's certificate is not trusted; set VAULT_CACERT")
	ErrTimeout     = errors.New("the server did not answer in time")
	ErrUnreachable = errors.New("the server cannot be reached")
	ErrBadReply    = errors.New("the reply is truncated, or is not from Vault")
)

// A StatusError is an answer with an error status. It keeps none of the answer's text.
type StatusError struct {
	Status int
	// TokenGone says that the call's own token has expired or was revoked.
	TokenGone bool
	// LeaseGone says that the lease or accessor which the call names has expired or was revoked.
	LeaseGone bool
}

func (e *StatusError) Error() string {
	if e.Status == http.StatusServiceUnavailable {
		return "the server is sealed or down for maintenance"
	}
	if e.Status == http.StatusPreconditionFailed {
		return "the server keeps answering 412, as a standby does that lags behind; check Vault's replication"
	}
	return fmt.Sprintf("the server answered %d %s", e.Status, http.StatusText(e.Status))
}

// classify replaces an error of the library, whose text can hold the body of a reply.
func (c *Client) classify(err error) error {
	if refused, ok := errors.AsType[*upstream.Error](err); ok {
		return fmt.Errorf("the call to Vault goes through --upstream-proxy: %w", refused)
	}
	if answer, ok := errors.AsType[*api.ResponseError](err); ok {
		return newStatusError(answer.StatusCode, strings.Join(answer.Errors, " "))
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return c.withProxyAdvice(ErrUntrusted)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return c.withProxyAdvice(ErrTimeout)
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("%w: %w", ErrUnreachable, network)
	}
	return c.withProxyAdvice(errors.New("the exchange with the server failed; check VAULT_ADDR"))
}

// withProxyAdvice adds the remedy for a failure that the upstream proxy may have caused.
func (c *Client) withProxyAdvice(err error) error {
	if !c.isProxied {
		return err
	}
	return fmt.Errorf("%w (the call goes through --upstream-proxy; %s)", err, upstream.BypassAdvice)
}

// newStatusError searches the server's message, since Vault has no codes for these causes.
func newStatusError(status int, message string) *StatusError {
	accessorGone := status/100 == 4 && strings.Contains(message, "invalid accessor")
	namesDeadLease := strings.Contains(message, "lease not found") || strings.Contains(message, "lease expired")
	return &StatusError{
		Status:    status,
		TokenGone: status == http.StatusForbidden && strings.Contains(message, "invalid token"),
		LeaseGone: accessorGone || (status == http.StatusBadRequest && namesDeadLease),
	}
}
