package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/rules"
)

// This file has the three cases in which bytes pass unjudged, each by a rule that
// says so: a WebSocket, and services of protocol tls and tcp.

func closeWrite(conn io.Closer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// splice copies both ways until both have ended, and notes in e how it went. An
// orderly end is passed on as one, and so is a reset.
func (c *client) splice(e *Event, near net.Conn, fromOrigin io.Reader, origin io.WriteCloser) {
	defer origin.Close()
	_ = near.SetDeadline(time.Time{})
	far := &farEnd{from: fromOrigin, to: origin, writing: make(chan struct{}, 1)}
	var up sync.WaitGroup
	var upErr error
	up.Go(func() {
		// After a failed write, what the origin said last is still to be read.
		if e.Sent, upErr = io.Copy(far, near); upErr == nil {
			_ = closeWrite(origin)
		} else if !far.broken.Load() {
			abort(origin)
		}
	})
	var err error
	if e.Received, err = io.Copy(near, far); err == nil && !far.wasReset() {
		_ = closeWrite(near)
	} else {
		abort(c.socket)
		abort(origin)
	}
	up.Wait()
	if refusal := refusalIn(upErr, err); refusal != nil {
		e.Verdict.Action, e.Verdict.Refusal = rules.Deny, *refusal
	} else if c.session.Load().ctx.Err() != nil {
		e.Verdict.Refusal = *taskEnded()
	} else if far.broken.Load() {
		// Many servers end a good session with a reset, and only the client can tell.
		if e.Verdict.Message = e.Request.Host.String() + " reset the connection"; e.Received == 0 {
			e.Verdict.Reason = rules.UpstreamUnreachable
		}
	}
}

// A farEnd notes when the origin breaks a connection.
type farEnd struct {
	from    io.Reader
	to      io.Writer
	writing chan struct{}
	broken  atomic.Bool
}

func (f *farEnd) note(n int, err error) (int, error) {
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
		f.broken.Store(true)
	}
	return n, err
}

func (f *farEnd) Read(p []byte) (int, error) { return f.note(f.from.Read(p)) }

func (f *farEnd) Write(p []byte) (int, error) {
	f.writing <- struct{}{}
	defer func() { <-f.writing }()
	return f.note(f.to.Write(p))
}

// wasReset is for when Read has ended. The kernel tells of a reset only once, so a
// Write may have had the news, unless it is merely waiting for the origin to read.
func (f *farEnd) wasReset() bool {
	select {
	case f.writing <- struct{}{}:
		<-f.writing
	case <-time.After(100 * time.Millisecond):
	}
	return f.broken.Load()
}

// upgrade carries a WebSocket whose handshake the origin has accepted.
func (x *exchange) upgrade(response *http.Response) {
	defer response.Body.Close()
	defer x.conn.Close()
	_, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	response.Header.Set("Connection", "Upgrade")
	response.Header.Set("Upgrade", "websocket")
	_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = response.Header.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	_ = buffered.Flush()
	var near net.Conn = &replayConn{x.conn.replayConn, early}
	screened, err := x.session.task.ScreenBody(x.event.Verdict.Service, x.event.Request, x.r.Header, near)
	if err != nil {
		return
	}
	if screened != nil {
		defer screened.Close()
		near = screenedConn{near, screened}
	}
	x.conn.client.splice(&x.event, near, response.Body, x.socket)
}

type screenedConn struct {
	net.Conn
	screened io.Reader
}

func (c screenedConn) Read(p []byte) (int, error) { return c.screened.Read(p) }
func (c screenedConn) CloseWrite() error          { return closeWrite(c.Conn) }

func refusalIn(errs ...error) *rules.Refusal {
	refusal, _ := errors.AsType[*rules.Refusal](errors.Join(errs...))
	return refusal
}

// dialOpaque connects for a verdict of protocol tls or tcp, once that is on record.
func (s *Session) dialOpaque(ctx context.Context, e *Event) (net.Conn, error) {
	if err := s.task.Screen(nil, e.Request, nil); err != nil {
		return nil, err
	}
	if e.Verdict.Wildcard {
		if err := s.countWildcard(e.Request.Host); err != nil {
			return nil, err
		}
	}
	if err := s.task.Begin(*e); err != nil {
		return nil, err
	}
	e.Relayed = true
	origin, err := s.own(s.proxy.dialer.Dial(ctx, e.Verdict.Service, e.Request.Destination))
	if err == nil {
		e.Address = addrPortOf(origin.RemoteAddr()).Addr()
	} else if s.ctx.Err() != nil {
		err = taskEnded()
	}
	return origin, err
}

// relay passes the connection on unopened. There is no way to tell the client why
// that failed, so it is reset.
func (c *client) relay(v rules.Verdict, near net.Conn) {
	s, e := c.session.Load(), c.event(v)
	if origin, err := s.dialOpaque(s.ctx, &e); err != nil {
		_ = e.noteFailure(err)
		defer abort(c.socket)
	} else {
		c.splice(&e, near, origin, origin)
	}
	e.Duration = time.Since(c.opened)
	c.record(e)
}

// relayTunnel answers a CONNECT for protocol tcp only when the origin has.
func (x *exchange) relayTunnel() error {
	x.event.Request = rules.Request{Destination: rules.Destination{Host: x.event.Request.Host, Port: x.event.Request.Port}}
	origin, err := x.session.dialOpaque(x.session.ctx, &x.event)
	if err != nil {
		return err
	}
	defer x.record()
	defer x.conn.Close()
	defer origin.Close()
	if early, err := x.conn.client.proxy.forwarder.Tunnel(x.w, x.r); err == nil {
		x.conn.client.splice(&x.event, &replayConn{x.conn.replayConn, early}, origin, origin)
	}
	return nil
}

// serveTransparent decides for protocol tcp before the first byte, since the
// origin may be the one to speak it.
func (c *client) serveTransparent() {
	task := c.session.Load().task
	named, isStandIn := task.HostAt(c.address)
	if !isStandIn {
		named = rules.HostOf(c.address)
	}
	v := task.Policy().Connect(named, c.port)
	opaque := v.Allowed() && v.Service.Protocol() == rules.TCP &&
		c.address != addrPortOf(c.socket.LocalAddr()).Addr() // which stands for every other name
	if isStandIn || opaque {
		c.host = named
	}
	switch {
	case opaque:
		c.relay(v, c.socket)
	case isStandIn && !v.Allowed() && c.port != 80 && c.port != 443:
		c.record(c.event(v))
		abort(c.socket)
	default:
		c.serve(c.socket)
		return
	}
	_ = c.socket.Close()
	c.leave()
}

var errUnopened = errors.New("the connection is not ours to open")

// A helloConn keeps the start of a handshake, so that an origin can have it.
type helloConn struct {
	net.Conn
	hello   []byte
	decided bool
	passed  bool
}

func (h *helloConn) Read(p []byte) (int, error) {
	n, err := h.Conn.Read(p)
	if !h.decided {
		h.hello = append(h.hello, p[:n]...)
	}
	return n, err
}

func (h *helloConn) Write(p []byte) (int, error) {
	if h.passed {
		return len(p), nil // our alert, which the client must not see
	}
	return h.Conn.Write(p)
}

// readHello settles the connection's host, and stops our handshake for protocol tls.
func (c *client) readHello(conn *helloConn, hello *tls.ClientHelloInfo) (shown rules.Host, err error) {
	if hello.ServerName != "" {
		if shown, err = rules.ParseHost(hello.ServerName); err != nil {
			return shown, errServerName
		}
	} else if shown = c.host; shown.IsZero() {
		shown = rules.HostOf(c.address)
	}
	if c.host.IsZero() {
		c.host = shown
	} else if c.host != shown {
		c.mismatch = mismatch(fmt.Sprintf("the connection is to %s, but the handshake names %s", c.host, shown))
	}
	conn.decided = true
	if v := c.judge(); v.Allowed() && v.Service.Protocol() == rules.TLS {
		conn.passed = true
		return shown, errUnopened
	}
	conn.hello = nil
	return shown, nil
}
