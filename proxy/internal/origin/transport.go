// Package origin sends requests to origins, and keeps the connections to them.
//
// A request in HTTP/1.1 makes its round trip on the caller's goroutine, and only a body that may
// not fit into the socket's buffer gets a second one. HTTP/2 is left to net/http's transport.
package origin

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/proxy/internal/http1"
)

// Config says how a Transport reaches origins.
type Config struct {
	// Dial connects to a host and port.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// TLS is cloned for each handshake.
	TLS                           *tls.Config
	HandshakeTimeout, IdleTimeout time.Duration
	MaxHeadSize                   int
	// SmallWindow and LargeWindow are how much an origin may send ahead on a stream of HTTP/2.
	SmallWindow, LargeWindow, MaxFrameSize int

	// SendsOnce gives each request a connection of its own, unless it logs one in, and never sends one twice.
	SendsOnce bool
	// IsCleartextHTTP2 has plain requests sent in HTTP/2.
	IsCleartextHTTP2 bool
	// IsForProxy says that Dial leads to a proxy, which gets whole URLs, and ProxyAuthorization if that is set.
	IsForProxy         bool
	ProxyAuthorization string
}

// An Observer follows one call.
type Observer interface {
	// WantsLargeWindow is asked before a call that may go in HTTP/2.
	WantsLargeWindow() bool
	// Connected is called when the request has its connection, and before it is sent.
	Connected(conn net.Conn, isHTTP2 bool)
	// ReserveHead is as in [http1.HeadLimit].
	ReserveHead(size, lines int) error
	// ReserveReplay reports whether the copy of a streamed body may take size bytes in all. Zero gives them back.
	ReserveReplay(size int) bool
}

// A Call is one request.
type Call struct {
	Request *http.Request
	// VerbatimPath, if set, is sent in place of the URL's path. It is for a path that a url.URL cannot express.
	VerbatimPath string
	Spelling     http1.Spelling
	Observer     Observer
	// Owner gets the connection if the request logs it in. It may be nil.
	Owner *Owner
	// ResponseSpelling is set with the response.
	ResponseSpelling http1.Spelling
}

// target returns the path and the query to send.
func (c *Call) target() string {
	target := c.Request.URL.RequestURI()
	if c.VerbatimPath == "" {
		return target
	}
	if i := strings.IndexByte(target, '?'); i >= 0 {
		return c.VerbatimPath + target[i:]
	}
	return c.VerbatimPath
}

// A Transport is the connections of one task under one service. It is safe for concurrent use.
type Transport struct {
	config Config
	idle   idlePool
	// wasAskedForCertificate is set once an origin has asked for a client certificate.
	wasAskedForCertificate atomic.Bool

	mu     sync.Mutex
	states map[endpoint]*endpointState
	// small and large are for HTTP/2 with each window. They are made on first use.
	small, large *http.Transport
}

// New returns a Transport.
func New(config Config) *Transport {
	return &Transport{config: config, states: map[endpoint]*endpointState{}}
}

// CloseIdleConnections also closes those that become idle, until the next request.
func (t *Transport) CloseIdleConnections() {
	t.idle.close()
	t.mu.Lock()
	transports := []*http.Transport{t.small, t.large}
	t.mu.Unlock()
	for _, transport := range transports {
		if transport != nil {
			transport.CloseIdleConnections()
		}
	}
}

// An endpoint is the host, port and scheme that a connection may be used for.
type endpoint struct {
	authority string
	tls       bool
}

func (e endpoint) address() string {
	switch _, _, err := net.SplitHostPort(e.authority); {
	case err == nil:
		return e.authority
	case e.tls:
		return e.authority + ":443"
	}
	return e.authority + ":80"
}

// RoundTrip sends a request, and returns the head of its response. It closes a body that it has
// read from, perhaps after it has returned.
func (t *Transport) RoundTrip(call *Call) (*http.Response, error) {
	r := call.Request
	to := endpoint{r.URL.Host, r.URL.Scheme == "https"}
	needsHTTP1 := r.Header["Upgrade"] != nil || logsConnectionIn(r) || call.Owner.has(t, to)
	if !needsHTTP1 && (to.tls || t.config.IsCleartextHTTP2) {
		if s := t.stateOf(to); !s.isHTTP1.Load() {
			response, err := t.tryHTTP2(call, to, s)
			if err == nil {
				return response, nil
			}
			if !errors.Is(err, errUseHTTP1) {
				return nil, t.findRejection(r.Context(), to, err)
			}
		}
	}
	return t.roundTripHTTP1(call, to)
}

// roundTripHTTP1 makes the call in HTTP/1.1, and repeats it if that is safe and a reused connection turns
// out to be closed.
func (t *Transport) roundTripHTTP1(call *Call, to endpoint) (*http.Response, error) {
	for {
		c, err := t.connectionFor(call, to)
		if err != nil {
			closeBody(call.Request)
			return nil, err
		}
		mayBeStale := c.wasUsed && !t.config.SendsOnce
		response, err := c.roundTrip(call)
		// The origin may have retired the connection just as the request was sent.
		shouldRepeat := mayBeStale && errors.Is(err, errUnanswered) && mayRepeat(call.Request)
		if !shouldRepeat {
			return response, err
		}
		if !rewind(call) {
			return nil, err
		}
	}
}

// connectionFor returns the client's own connection to an endpoint, or an idle one, or a new one.
func (t *Transport) connectionFor(call *Call, to endpoint) (*conn, error) {
	if c := call.Owner.take(t, to); c != nil {
		return c, nil
	}
	if c := t.idle.take(to); c != nil {
		return c, nil
	}
	socket, secure, err := t.dial(call.Request.Context(), to, "http/1.1")
	if err != nil {
		return nil, err
	}
	return t.newConn(to, socket, secure), nil
}

// dial connects to an endpoint, and offers protocols in its TLS handshake. The *tls.Conn is nil for a
// plain endpoint.
func (t *Transport) dial(ctx context.Context, to endpoint, protocols ...string) (*socket, *tls.Conn, error) {
	address := to.address()
	dialled, err := t.config.Dial(ctx, address)
	if err != nil {
		return nil, nil, err
	}
	s := newSocket(dialled)
	if !to.tls {
		return s, nil, nil
	}
	config := t.config.TLS.Clone()
	config.ServerName, _, _ = net.SplitHostPort(address)
	config.NextProtos = protocols
	t.noteCertificateRequests(config)
	// IIS and others renegotiate for some paths, to ask for a certificate that they can do without.
	config.Renegotiation = tls.RenegotiateOnceAsClient
	ctx, cancel := context.WithTimeout(ctx, t.config.HandshakeTimeout)
	defer cancel()
	secure := tls.Client(s, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = s.Close()
		return nil, nil, err
	}
	return s, secure, nil
}

// mayRepeat reports whether r is idempotent, by the same rule as net/http (RFC 9110 section 9.2.2).
func mayRepeat(r *http.Request) bool {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return r.Header["Idempotency-Key"] != nil || r.Header["X-Idempotency-Key"] != nil
}

// rewind readies a call to be sent again, and reports whether it can be.
func rewind(call *Call) bool {
	r := call.Request
	if !http1.HasBody(r) {
		return true
	}
	if r.GetBody == nil {
		return false
	}
	body, err := r.GetBody()
	call.replaceBody(body)
	return err == nil
}

// replaceBody gives the call a copy of its request with another body.
func (c *Call) replaceBody(body io.ReadCloser) {
	c.Request = c.Request.WithContext(c.Request.Context())
	c.Request.Body = body
}

func closeBody(r *http.Request) {
	if r.Body != nil {
		_ = r.Body.Close()
	}
}
