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

// reset closes the client's socket so that it cannot pass for an orderly end.
func (c *client) reset() {
	if tcp, ok := c.socket.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.socket.Close()
}

// splice copies both ways until both have ended, and notes in e how it went.
func (c *client) splice(e *Event, near net.Conn, fromOrigin io.Reader, origin io.WriteCloser) {
	defer origin.Close()
	_ = near.SetDeadline(time.Time{})
	var upErr, downErr error
	var up sync.WaitGroup
	up.Go(func() {
		if e.Sent, upErr = io.Copy(origin, near); upErr == nil {
			_ = closeWrite(origin)
		} else if op, ok := errors.AsType[*net.OpError](upErr); !ok || op.Op != "write" {
			// After a failed write, what the origin said last is still to be read.
			_ = origin.Close()
		}
	})
	watched := &errorNoter{Reader: fromOrigin}
	if e.Received, downErr = io.Copy(near, watched); downErr == nil {
		_ = closeWrite(near)
	} else {
		c.reset()
		_ = origin.Close()
	}
	up.Wait()
	if c.session.Load().ctx.Err() != nil {
		e.Verdict.Refusal = *taskEnded()
	} else if watched.err != nil && !errors.Is(watched.err, net.ErrClosed) {
		// Many servers end a good session with a reset, and only the client can tell.
		if e.Verdict.Message = e.Request.Host.String() + " reset the connection"; e.Received == 0 {
			e.Verdict.Reason = rules.UpstreamUnreachable
		}
	}
}

type errorNoter struct {
	io.Reader
	err error
}

func (n *errorNoter) Read(p []byte) (int, error) {
	count, err := n.Reader.Read(p)
	if err != io.EOF {
		n.err = err
	}
	return count, err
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
	x.conn.client.splice(&x.event, &replayConn{x.conn.replayConn, early}, response.Body, x.socket)
}

// dialOpaque connects for a verdict of protocol tls or tcp, once that is on record.
func (s *Session) dialOpaque(ctx context.Context, e *Event) (net.Conn, error) {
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
		e.noteFailure(err)
		defer c.reset()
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
	opaque := v.Allowed() && v.Service.Protocol() == rules.TCP
	if isStandIn || opaque {
		c.host = named
	}
	switch {
	case opaque:
		c.relay(v, c.socket)
	case isStandIn && !v.Allowed() && c.port != 80 && c.port != 443:
		c.record(c.event(v))
		c.reset()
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
