// Package tokenendpoint calls the HTTP endpoints that mint and revoke tokens, for the sources that
// do so. No error from here quotes the body of a reply.
package tokenendpoint

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/upstream"
)

// maxReplySize has room for GitHub's reply, which describes up to 500 repositories.
const maxReplySize = 8 << 20

// A Request is one call to an endpoint.
type Request struct {
	Method string
	URL    string
	Header http.Header
	Body   string
}

// Send makes the request on a connection of its own: mints are far apart, and a reused connection
// would let the transport repeat one. It follows no redirect and no proxy variable, and sends
// plain HTTP only to loopback.
func Send(ctx context.Context, dialer upstream.Dialer, request Request) (Reply, error) {
	r, err := http.NewRequestWithContext(ctx, request.Method, request.URL, strings.NewReader(request.Body))
	if err != nil {
		return Reply{}, errors.New("the URL is not valid")
	}
	r.Header = request.Header
	r.Header.Set("User-Agent", "exeat")
	if r.URL.Scheme != "https" {
		dialer = dialer.Direct()
		dialer.Sockets.Control = onlyLoopback
	}
	transport := &http.Transport{
		DialContext:         dialer.DialContext,
		TLSClientConfig:     dialer.TLSConfig(),
		DisableKeepAlives:   true,
		TLSHandshakeTimeout: 10 * time.Second,
	}
	response, err := transport.RoundTrip(r)
	if err != nil {
		return Reply{}, classify(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxReplySize))
	if err != nil {
		return Reply{}, classify(err)
	}
	reply := Reply{Status: response.StatusCode}
	_ = json.Unmarshal(data, &reply.Body) // Any other body counts as one with no members.
	return reply, nil
}

func onlyLoopback(_, address string, _ syscall.RawConn) error {
	if to, err := netip.ParseAddrPort(address); err != nil || !to.Addr().IsLoopback() {
		return errors.New("plain HTTP goes only to loopback; use https")
	}
	return nil
}

// classify replaces an error of the transport, whose text quotes a reply that it cannot parse.
func classify(err error) error {
	if refused, ok := errors.AsType[*upstream.Error](err); ok {
		return refused
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("the server's certificate is not trusted; check the URL, or add its CA with --upstream-ca")
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the server did not answer in time")
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("the server cannot be reached: %w", network)
	}
	return errors.New("the exchange with the server failed; check the URL")
}

// A Reply is an endpoint's answer.
type Reply struct {
	Status int
	// Body is nil unless it is a JSON object.
	Body source.Object
}

// OK reports whether the status is one of success.
func (r Reply) OK() bool { return r.Status/100 == 2 }

// Text returns a member that is a string, or "".
func (r Reply) Text(name string) string { return source.Member[string](r.Body, name) }

// Secret returns a member as a secret. Its error does not list the reply's other members.
func (r Reply) Secret(name string) (source.Secret, error) {
	secret, err := r.Body.Field(name)
	if err != nil {
		return source.Secret{}, fmt.Errorf("the reply has no %s that a request can carry; check the URL", name)
	}
	return secret, nil
}

// StatusError describes the status of a reply that is not OK.
func (r Reply) StatusError() error {
	if r.Status/100 == 3 {
		return errors.New("the server redirects, and a secret follows no redirect; put the final URL in the policy")
	}
	return fmt.Errorf("the server answered %d %s", r.Status, http.StatusText(r.Status))
}

// RevocationError returns the failure of a revocation. It marks that as permanent if the reply says
// that there is no such endpoint, or that it revokes no token of this kind (RFC 7009, 2.2.1).
func (r Reply) RevocationError(failure error) error {
	switch r.Status {
	case http.StatusMovedPermanently, http.StatusPermanentRedirect,
		http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusGone:
		return source.Permanent(failure)
	}
	if r.Text("error") == "unsupported_token_type" {
		return source.Permanent(errors.New("the server revokes no access tokens; remove revoke_url"))
	}
	return failure
}

// Lease returns the lease of a token in the reply. It counts the token's lifetime from the time of the request.
func (r Reply) Lease(token source.Secret, requested time.Time, lifetime time.Duration) *source.Lease {
	return &source.Lease{
		Secret:  token,
		Field:   r.Secret,
		Refresh: requested.Add(lifetime * 2 / 3),
		Expires: requested.Add(source.UsableLifetime(lifetime)),
	}
}
