package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/exeat/exeat/proxy/internal/dial"
	"github.com/exeat/exeat/rules"
)

// A pool names a set of connections to origins. A pooled connection skips the
// address check, so no two services share one.
type pool struct {
	service *rules.Service
	style   style
}

type style int

const (
	usual style = iota
	// cleartext is HTTP/2 without TLS, which an origin gets if the client chose it.
	cleartext
	// absolute is plain HTTP handed to the parent proxy, which may allow CONNECT
	// only to port 443.
	absolute
)

// send is the one way in which a request reaches an origin.
func (s *Session) send(service *rules.Service, to rules.Request, out *http.Request, multiplexed bool) (*http.Response, error) {
	dialer := s.proxy.dialer
	switch {
	case !to.TLS && multiplexed:
		return s.transport(pool{service, cleartext}).RoundTrip(out)
	case to.TLS || to.WebSocket || dialer.ParentFor(service, to.Destination) == nil:
		return s.transport(pool{service, usual}).RoundTrip(out)
	}
	if err := dialer.CheckForParent(out.Context(), service, to.Destination); err != nil {
		return nil, err
	}
	if out.URL.Opaque != "" {
		out.URL.Opaque = "//" + out.Host + out.URL.Opaque
	}
	response, err := s.transport(pool{service, absolute}).RoundTrip(out)
	// Squid's error pages repeat the request's headers, with our password.
	if err == nil && (response.StatusCode == http.StatusProxyAuthRequired || response.Header["X-Squid-Error"] != nil) {
		_ = response.Body.Close()
		return nil, &dial.ParentError{Status: response.StatusCode}
	}
	return response, err
}

func (s *Session) transport(p pool) *http.Transport {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transports[p] == nil {
		s.transports[p] = s.newTransport(p)
	}
	return s.transports[p]
}

func (s *Session) newTransport(p pool) *http.Transport {
	t := &http.Transport{
		DialContext: func(ctx context.Context, _, hostPort string) (net.Conn, error) {
			dest, err := rules.ParseDestination(hostPort, false)
			if err != nil {
				return nil, err
			}
			return s.own(s.proxy.dialer.Dial(ctx, p.service, dest))
		},
		TLSClientConfig:        &tls.Config{RootCAs: s.proxy.config.Roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    headerTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: maxHeaderBytes,
		MaxIdleConns:           1024,
		MaxIdleConnsPerHost:    256,
		IdleConnTimeout:        90 * time.Second,
		// A connection that a NAT has forgotten would swallow every later stream.
		HTTP2: &http.HTTP2Config{SendPingTimeout: pingAfter},
	}
	switch p.style {
	case cleartext:
		t.Protocols = new(http.Protocols)
		t.Protocols.SetUnencryptedHTTP2(true)
	case absolute:
		// DialParent does any TLS with the parent.
		t.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "parent", User: s.proxy.config.Upstream.User})
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return s.own(s.proxy.dialer.DialParent(ctx)) }
	}
	return t
}

// pingAfter is no shorter than gRPC servers tolerate by default.
const pingAfter = 6 * time.Minute

// own has a connection end with the session, whatever a pool thinks of it.
func (s *Session) own(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return originConn{conn, context.AfterFunc(s.ctx, func() { _ = conn.Close() })}, nil
}

type originConn struct {
	net.Conn
	forget func() bool
}

func (c originConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

func (c originConn) CloseWrite() error { return closeWrite(c.Conn) }
