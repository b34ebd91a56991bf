// Package direct makes the round trip of a simple HTTP/1.1 request on the caller's
// goroutine. net/http's transport hands each to two others and back, which costs more
// than judging it. Requests are still written, and responses parsed, by net/http, and
// its transport takes everything else: HTTP/2, bodies that stream, and upgrades.
package direct

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"
)

// maxBody fits into a socket's buffer, so the write ends even if the origin answers without reading.
const maxBody = 16 << 10

// A Transport adds a pool of its own to an [http.Transport], and follows its settings.
type Transport struct {
	general *http.Transport
	config  *tls.Config // a copy, since general changes its own
	step    func()
	idle    pool
	// multiplexed has the address of each origin that speaks HTTP/2.
	multiplexed sync.Map
}

// New takes general over, which must dial sockets by its DialContext, and use no proxy.
// Step is called between the stages of a round trip.
func New(general *http.Transport, step func()) *Transport {
	t := &Transport{general: general, step: step, config: general.TLSClientConfig.Clone()}
	t.idle = pool{most: general.MaxIdleConns, mostEach: general.MaxIdleConnsPerHost, life: general.IdleConnTimeout}
	general.DialTLSContext = t.dialForGeneral
	return t
}

// CloseIdleConnections also closes those that become idle, until the next request.
func (t *Transport) CloseIdleConnections() {
	t.idle.close()
	t.general.CloseIdleConnections()
}

// An origin is what a connection may be used for.
type origin struct {
	authority string
	tls       bool
}

func (o origin) address() string {
	if _, _, err := net.SplitHostPort(o.authority); err == nil {
		return o.authority
	} else if o.tls {
		return o.authority + ":443"
	}
	return o.authority + ":80"
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	to := origin{r.URL.Host, r.URL.Scheme == "https"}
	if !isSimple(r) {
		return t.handOver(to, r, nil)
	}
	for {
		c := t.idle.take(to)
		reused := c != nil
		if !reused {
			if _, known := t.multiplexed.Load(to); known {
				return t.general.RoundTrip(r)
			}
			var err error
			if c, err = t.dial(r.Context(), to); err != nil {
				return nil, err
			}
			if secure, ok := c.stream.(*tls.Conn); ok && secure.ConnectionState().NegotiatedProtocol == "h2" {
				t.multiplexed.Store(to, true)
				return t.handOver(to, r, secure)
			}
		}
		response, err := c.roundTrip(r, reused)
		// The origin may have retired the connection just as the request set out.
		if !errors.As(err, new(unanswered)) || !reused || !mayRepeat(r) {
			return response, err
		}
		if r.Body != nil {
			r = r.WithContext(r.Context())
			if r.Body, err = r.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// isSimple is false for a request with invalid headers too, which the general transport refuses.
func isSimple(r *http.Request) bool {
	if r.Body != nil && (r.GetBody == nil || r.ContentLength <= 0 || r.ContentLength > maxBody) || len(r.Trailer) > 0 || r.Close {
		return false
	}
	for name, values := range r.Header {
		if name == "Expect" || name == "Connection" || !httpguts.ValidHeaderFieldName(name) ||
			slices.ContainsFunc(values, func(value string) bool { return !httpguts.ValidHeaderFieldValue(value) }) {
			return false
		}
	}
	return true
}

// mayRepeat agrees with net/http (RFC 9110 section 9.2.2).
func mayRepeat(r *http.Request) bool {
	return slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}, r.Method) ||
		r.Header["Idempotency-Key"] != nil || r.Header["X-Idempotency-Key"] != nil
}

// An order goes with a request to the general transport, for when that dials.
type order struct {
	ready    atomic.Pointer[tls.Conn]
	upgrades bool
}

type orderKey struct{}

// handOver gives the general transport a request, and the connection that was made for it, if any.
func (t *Transport) handOver(to origin, r *http.Request, ready *tls.Conn) (*http.Response, error) {
	o := &order{upgrades: r.Header["Upgrade"] != nil}
	o.ready.Store(ready)
	response, err := t.general.RoundTrip(r.WithContext(context.WithValue(r.Context(), orderKey{}, o)))
	if unused := o.ready.Swap(nil); unused != nil {
		_ = unused.Close()
	}
	if err == nil && response.ProtoMajor > 1 {
		t.multiplexed.Store(to, true)
	}
	return response, err
}

func (t *Transport) dialForGeneral(ctx context.Context, network, address string) (net.Conn, error) {
	o, _ := ctx.Value(orderKey{}).(*order)
	o = cmp.Or(o, new(order))
	if ready := o.ready.Swap(nil); ready != nil {
		return ready, nil
	}
	socket, err := t.general.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return t.handshake(ctx, socket, address, !o.upgrades)
}

func (t *Transport) dial(ctx context.Context, to origin) (*conn, error) {
	dialled, err := t.general.DialContext(ctx, "tcp", to.address())
	if err != nil {
		return nil, err
	}
	s, err := newSocket(dialled)
	if err != nil {
		return nil, errors.Join(err, dialled.Close())
	}
	c := &conn{to: to, socket: s, stream: s, home: &t.idle, step: t.step, maxHead: t.general.MaxResponseHeaderBytes}
	if to.tls {
		c.stream, err = t.handshake(ctx, s, to.address(), true)
	}
	return c, err
}

// handshake closes the socket if it fails.
func (t *Transport) handshake(ctx context.Context, socket net.Conn, address string, offerHTTP2 bool) (net.Conn, error) {
	config := t.config.Clone()
	if config.ServerName, _, _ = net.SplitHostPort(address); offerHTTP2 {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	ctx, cancel := context.WithTimeout(ctx, t.general.TLSHandshakeTimeout)
	defer cancel()
	secure := tls.Client(socket, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return secure, nil
}
