package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"github.com/exeat/exeat/proxy/internal/http1"
	"github.com/exeat/exeat/proxy/internal/origin"
	"github.com/exeat/exeat/proxy/internal/sockets"
	"github.com/exeat/exeat/rules"
)

// A transportKey selects a pool of connections to origins. A pooled connection skips the address check, so
// no two services share a pool.
type transportKey struct {
	service *rules.Service
	// certificate, if set, is what the connections present. Each pool resumes only its own TLS sessions.
	certificate *tls.Certificate
	// sendsOnce is for a request that was approved or counted, and so may not be repeated.
	sendsOnce bool
	// isCleartextHTTP2 is for a plain request for which the client chose HTTP/2.
	isCleartextHTTP2 bool
	// isForParent hands plain requests to the upstream proxy whole, since that may allow CONNECT
	// only to port 443.
	isForParent bool
	// outlastsTask is for connections that the end of the task does not close.
	outlastsTask bool
}

// An originCall is one round trip, made for an exchange or for a redirect that it follows.
type originCall struct {
	origin.Call
	exchange *exchange
	attempt  *attempt
}

func (c *originCall) WantsLargeWindow() bool { return c.exchange.reserveLargeWindow() }

func (c *originCall) ReserveHead(size, lines int) error {
	return c.exchange.reserveResponseHead(size, lines)
}

func (c *originCall) ReserveReplay(size int) bool { return c.exchange.reserveReplay(int64(size)) }

func (c *originCall) Connected(conn net.Conn, isHTTP2 bool) {
	c.attempt.isConnected = true
	if c.attempt.onConnected != nil {
		c.attempt.onConnected()
	}
	c.attempt.event.Address = sockets.AddrPort(conn.RemoteAddr()).Addr()
	c.exchange.reserveForOrigin(isHTTP2)
}

// send sends out to its origin. It is the only function that does, and the attempt must have been
// admitted.
func (x *exchange) send(a *attempt, key transportKey, out *http.Request) (*http.Response, error) {
	if http1.HasBody(out) && out.GetBody == nil {
		out.Body = recoveringBody{out.Body, x.stream}
	}
	call := &originCall{exchange: x, attempt: a}
	call.Call = origin.Call{
		Request:      out,
		VerbatimPath: verbatimPath(&a.event.Request, out),
		Observer:     call,
		Owner:        &x.client.loggedIn,
	}
	if a == &x.attempt {
		call.Spelling = x.spelling
	}
	key.certificate = a.certificate
	response, err := x.session.roundTrip(key, &a.event.Request, &call.Call)
	if err != nil {
		return nil, err
	}
	if err := x.reserveForResponse(response); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	if w, ok := x.w.(*http1.ResponseWriter); ok {
		w.Spelling = call.ResponseSpelling
	}
	return response, nil
}

// roundTrip makes a call through the right pool, directly or through the upstream proxy.
func (s *Session) roundTrip(key transportKey, to *rules.Request, call *origin.Call) (*http.Response, error) {
	dialer := s.proxy.dialer
	isPlain := !to.TLS && !to.WebSocket && !key.isCleartextHTTP2
	key.isForParent = isPlain && dialer.ParentFor(key.service, to.Destination) != nil
	if !key.isForParent {
		return s.transport(key).RoundTrip(call)
	}
	if to.Method == http.MethodTrace {
		const message = "TRACE is not sent to the upstream proxy, which would repeat the gateway's password"
		return nil, &rules.Refusal{Reason: rules.ProtocolNotAllowed, Message: message}
	}
	if err := dialer.CheckForParent(call.Request.Context(), key.service, to.Destination); err != nil {
		return nil, err
	}
	response, err := s.transport(key).RoundTrip(call)
	if err != nil {
		return nil, err
	}
	if err := dialer.CheckParentResponse(response); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response, nil
}

// A transport is an [origin.Transport], except in tests.
type transport interface {
	RoundTrip(*origin.Call) (*http.Response, error)
	CloseIdleConnections()
}

// transport returns the pool for a key, which it makes on first use.
func (s *Session) transport(p transportKey) transport {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.transports[p]
	if t == nil {
		if p.certificate != nil {
			s.dropReplacedLocked(p)
		}
		t = s.newTransport(p)
		s.transports[p] = t
	}
	return t
}

func (s *Session) newTransport(p transportKey) *origin.Transport {
	config := origin.Config{
		Dial: func(ctx context.Context, hostPort string) (net.Conn, error) {
			dest, err := rules.ParseDestination(hostPort, false)
			if err != nil {
				return nil, err
			}
			conn, err := s.dial(ctx, p.service, dest)
			if tracked, ok := conn.(*originConn); ok && p.outlastsTask {
				tracked.stopCloseOnEnd()
			}
			return conn, err
		},
		TLS: presenting(p.certificate, &tls.Config{
			RootCAs:            s.proxy.config.Roots,
			MinVersion:         tls.VersionTLS12,
			ClientSessionCache: tls.NewLRUClientSessionCache(maxResumable),
		}),
		HandshakeTimeout: headerTimeout,
		IdleTimeout:      originIdleTimeout,
		MaxHeadSize:      maxHeaderBytes,
		SmallWindow:      smallWindow,
		LargeWindow:      largeWindow,
		MaxFrameSize:     maxFrameSize,
		SendsOnce:        p.sendsOnce,
		IsCleartextHTTP2: p.isCleartextHTTP2,
		IsForProxy:       p.isForParent,
	}
	if p.isForParent {
		// DialParent does any TLS with the parent.
		config.Dial = func(ctx context.Context, _ string) (net.Conn, error) {
			return s.connect(ctx, s.proxy.dialer.DialParent)
		}
		config.ProxyAuthorization = s.proxy.dialer.ParentAuthorization()
	}
	return origin.New(config)
}

// originIdleTimeout closes a pooled connection, and drops the pools of a task that
// has made no request for as long.
const originIdleTimeout = 90 * time.Second

// maxResumable bounds the origins of one pool whose TLS sessions are kept.
const maxResumable = 16

// An HTTP/2 origin may send a whole flow-control window ahead, which is buffered here if the sandbox does not read.
// So only a task's first maxLargeWindows concurrent requests get the large window that a fast, distant origin
// needs.
const (
	largeWindow     = 4 << 20
	smallWindow     = 128 << 10
	maxLargeWindows = 32
)

// takeLargeWindow reports whether the stream has a large window, which it keeps to its end.
func (st *stream) takeLargeWindow() bool {
	if !st.hasLargeWindow {
		st.hasLargeWindow = st.session.largeWindows.Add(1) <= maxLargeWindows
		if !st.hasLargeWindow {
			st.session.largeWindows.Add(-1)
		}
	}
	return st.hasLargeWindow
}
