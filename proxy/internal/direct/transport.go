// Package direct makes the round trip of a simple HTTP/1.1 request on the caller's
// goroutine. net/http's transport hands each to two others and back, which costs more
// than judging it. Requests are still written, and responses parsed, by net/http, and
// its transport takes everything else: HTTP/2, bodies that stream, and upgrades.
package direct

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"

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
	lines   sync.Map // a *line for each address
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
		return t.handOver(r, new(order))
	}
	for {
		c := t.idle.take(to)
		reused := c != nil
		if !reused {
			fresh, order, err := t.connect(r.Context(), to)
			if err != nil {
				return nil, err
			} else if order != nil {
				return t.handOver(r, order)
			}
			c = fresh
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

// mayRepeat agrees with net/http (RFC 9110 section 9.2.2), which besides repeats a request of which nothing was written.
func mayRepeat(r *http.Request) bool {
	return slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}, r.Method) ||
		r.Header["Idempotency-Key"] != nil || r.Header["X-Idempotency-Key"] != nil
}
