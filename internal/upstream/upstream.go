// Package upstream makes the gateway's connections through the operator's upstream proxy, if there is one.
// No error from here names a destination or quotes the proxy's answer.
package upstream

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

const (
	timeout     = 30 * time.Second
	maxHeadSize = 64 << 10
)

// A Dialer is the way out for the gateway's own calls. The zero Dialer connects directly, and has the system's roots.
type Dialer struct {
	// Sockets makes every socket, since a sidecar's firewall lets no other out.
	Sockets net.Dialer
	// Proxy, if set, is the way to every host but loopback and those that Bypass lists, as NO_PROXY would.
	Proxy  *url.URL
	Bypass string
	// Roots, if set, verify the proxy and the servers in place of the system's.
	Roots *x509.CertPool
}

// An Error says that the proxy did not get us through.
type Error struct {
	Status int // zero if it did not answer
	// Untrusted says that its certificate could not be verified.
	Untrusted bool
}

// BypassAdvice is the remedy for a server that the proxy cannot reach.
const BypassAdvice = "if the server is inside your network, add its host to --upstream-bypass"

func (e *Error) Error() string {
	switch {
	case e.Untrusted:
		return "the upstream proxy's certificate is not trusted; add its CA with --upstream-ca"
	case e.Status == 0:
		return "the upstream proxy gave no connection; check --upstream-proxy, or " + BypassAdvice
	case e.Status == http.StatusProxyAuthRequired:
		return "the upstream proxy does not accept the user name and password in --upstream-proxy"
	}
	return fmt.Sprintf("the upstream proxy answered %d; have it allow the server, or %s", e.Status, BypassAdvice)
}

// TLSConfig returns a new configuration that verifies a server.
func (d Dialer) TLSConfig() *tls.Config { return &tls.Config{RootCAs: d.Roots} }

// Direct returns the Dialer without its proxy.
func (d Dialer) Direct() Dialer {
	d.Proxy = nil
	return d
}

// IsProxied reports whether the way to a host and port leads through the proxy.
func (d Dialer) IsProxied(hostPort string) bool {
	if d.Proxy == nil {
		return false
	}
	selection := httpproxy.Config{HTTPProxy: "http://proxy", NoProxy: d.Bypass}
	through, _ := selection.ProxyFunc()(&url.URL{Scheme: "http", Host: strings.ToLower(hostPort)})
	return through != nil
}

// DialContext connects to an address, directly or through the proxy.
func (d Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if !d.IsProxied(address) {
		return d.Sockets.DialContext(ctx, network, address)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return d.Tunnel(ctx, address)
}

// DialProxy connects to the proxy itself.
func (d Dialer) DialProxy(ctx context.Context) (conn net.Conn, err error) {
	d.Sockets.Timeout = timeout
	if d.Proxy.Scheme == "https" {
		secure := &tls.Dialer{NetDialer: &d.Sockets, Config: d.TLSConfig()}
		conn, err = secure.DialContext(ctx, "tcp", d.proxyAddress("443"))
	} else {
		conn, err = d.Sockets.DialContext(ctx, "tcp", d.proxyAddress("80"))
	}
	if err != nil {
		// The error is about the operator's own proxy, and was made before any password or request was sent.
		slog.Debug("the upstream proxy could not be reached", "error", err)
		return nil, &Error{Untrusted: errors.As(err, new(*tls.CertificateVerificationError))}
	}
	return conn, nil
}

func (d Dialer) proxyAddress(defaultPort string) string {
	return net.JoinHostPort(d.Proxy.Hostname(), cmp.Or(d.Proxy.Port(), defaultPort))
}

// Authorization returns the Proxy-Authorization header. It is empty if none is needed.
func (d Dialer) Authorization() string {
	if d.Proxy.User == nil {
		return ""
	}
	return "Basic " + BasicToken(d.Proxy.User)
}

// BasicToken returns a user's name and password as Basic authentication has them.
func BasicToken(user *url.Userinfo) string {
	password, _ := user.Password()
	return base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
}

// Tunnel connects to a host and port through a CONNECT to the proxy.
func (d Dialer) Tunnel(ctx context.Context, hostPort string) (net.Conn, error) {
	conn, err := d.DialProxy(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request := "CONNECT " + hostPort + " HTTP/1.1\r\nHost: " + hostPort + "\r\n"
	if authorization := d.Authorization(); authorization != "" {
		request += "Proxy-Authorization: " + authorization + "\r\n"
	}
	_, _ = io.WriteString(conn, request+"\r\n") // If this fails, so does the read.
	// One byte at a time, since the origin's greeting may come right behind.
	reader := bufio.NewReader(io.LimitReader(byteWise{conn}, maxHeadSize))
	response, err := http.ReadResponse(reader, &http.Request{Method: http.MethodConnect})
	if err == nil && response.StatusCode/100 == 2 {
		return conn, nil
	}
	_ = conn.Close()
	if err != nil {
		return nil, &Error{}
	}
	return nil, &Error{Status: response.StatusCode}
}

// A byteWise reads one byte at a time, so that a buffer on top of it takes nothing past what is parsed.
type byteWise struct{ io.Reader }

func (b byteWise) Read(p []byte) (int, error) { return b.Reader.Read(p[:min(len(p), 1)]) }
