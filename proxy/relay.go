package proxy

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/exeat/exeat/internal/panics"
	"github.com/exeat/exeat/proxy/internal/relay"
	"github.com/exeat/exeat/proxy/internal/sockets"
	"github.com/exeat/exeat/rules"
)

// This file relays connections with protocol "tls" and "tcp", whose bytes pass unjudged because a rule says so.

// maxSplices bounds the kernel pipes of a process, which a receiver that does not read would keep open.
const maxSplices = 32

// pipe copies between the client and the origin until both directions have ended, and notes the outcome.
func (a *attempt) pipe(clientConn net.Conn, fromOrigin io.Reader, origin io.WriteCloser) {
	st := a.stream
	abortBoth := func() {
		sockets.Abort(a.client.socket)
		sockets.Abort(origin)
	}
	defer origin.Close()
	stopWatching := context.AfterFunc(st.ctx, func() {
		// The session closes its own connections.
		if st.session.ctx.Err() == nil {
			abortBoth()
		}
	})
	defer stopWatching()
	_ = clientConn.SetDeadline(time.Time{})
	pipe := relay.Pipe{
		Client:         clientConn,
		FromOrigin:     fromOrigin,
		Origin:         origin,
		ChargeUpload:   func(n int64) (int64, error) { return st.charge(n, true) },
		ChargeDownload: func(n int64) (int64, error) { return st.charge(n, false) },
		Splices:        st.session.proxy.splices,
		OnBreak: func() {
			abortBoth()
			// A queued model call would wait for an answer that nobody reads.
			if model, ok := fromOrigin.(watchedBody); ok {
				model.queue.end()
			}
		},
	}
	result := pipe.Run()
	a.event.Sent = result.Sent
	a.event.Received = result.Received
	if refusal := refusalIn(result.UploadErr, result.DownloadErr, st.refusal()); refusal != nil {
		a.noteFailure(refusal)
	} else if result.OriginBroke {
		// Many servers end a good session with a reset, and only the client knows whether it was one.
		a.failure.Message = a.event.Request.Host.String() + " reset the connection"
		if result.Received == 0 {
			a.failure.Reason = rules.UpstreamUnreachable
		}
	}
}

// A relayAttempt is an attempt at a connection with protocol "tls" or "tcp".
type relayAttempt struct {
	*attempt
	protocol rules.Protocol
}

// judge judges the connection again. An earlier verdict has chosen the protocol, and the policy may have
// changed since.
func (r relayAttempt) judge(policy *rules.Policy) error {
	v := policy.Connect(r.event.Request.Host, r.event.Request.Port)
	r.event.Verdict = v
	if !v.Allowed() || v.Service.Protocol() != r.protocol {
		const message = "the policy has changed, and no longer allows this connection"
		return &rules.Refusal{Reason: cmp.Or(v.Reason, rules.ProtocolNotAllowed), Message: message}
	}
	return r.session.task.Screen(nil, r.event.Request, nil)
}

func (r relayAttempt) charge() error {
	return r.stream.openMeter(&r.event, int64(len(r.event.Request.Host.String())))
}

// dial admits the connection, and makes it.
func (r relayAttempt) dial() (_ net.Conn, err error) {
	defer panics.ToError("dial", &err)
	// A client that has closed its own half still waits for the origin's bytes.
	r.ctx = context.Background()
	err = r.admit(r)
	r.event.Relayed = r.isBegun
	if err != nil {
		return nil, err
	}
	return r.dialOrigin()
}

// dialOrigin makes a connection that has been admitted. The origin has answered once it accepts.
func (a *attempt) dialOrigin() (net.Conn, error) {
	origin, err := a.session.dial(a.stream.ctx, a.event.Verdict.Service, a.event.Request.Destination)
	if err != nil {
		return nil, a.stream.refusalOr(err)
	}
	a.event.Address = sockets.AddrPort(origin.RemoteAddr()).Addr()
	if err := a.stream.meter.Answered(); err != nil {
		sockets.Abort(origin)
		return nil, responseStageError("charging", err)
	}
	return origin, nil
}

// relay passes the connection to its origin without reading it. The client cannot be told why that failed,
// so it is reset.
func (c *client) relay(clientConn net.Conn, protocol rules.Protocol) {
	c.proxy.activeRequests.Add(1)
	defer c.proxy.activeRequests.Add(-1)
	a := &attempt{client: c, session: c.session.Load(), began: c.opened, event: c.event(rules.Verdict{})}
	defer a.closeStream()
	origin, err := relayAttempt{a, protocol}.dial()
	if err != nil {
		a.noteFailure(err)
		defer sockets.Abort(c.socket)
	} else {
		a.pipe(clientConn, origin, origin)
	}
	c.record(a.outcome())
}

// relayTunnel relays a CONNECT for protocol tcp. It answers the client only once the origin has accepted
// the connection.
func (x *exchange) relayTunnel() error {
	dest := rules.Destination{Host: x.event.Request.Host, Port: x.event.Request.Port}
	x.event.Request = rules.Request{Destination: dest}
	defer x.closeStream()
	origin, err := relayAttempt{&x.attempt, rules.TCP}.dial()
	if err != nil {
		return err
	}
	defer x.recordForwarded()
	defer origin.Close()
	// If the client has left, there is nothing to relay.
	if clientConn, err := x.acceptTunnel(); err == nil {
		x.pipe(clientConn, origin, origin)
	}
	return nil
}

// serveTransparent serves a connection that the firewall has redirected. It decides for protocols tcp,
// postgres and ssh before reading, since the origin may have to speak first.
func (c *client) serveTransparent() {
	defer c.close()
	defer c.recoverConnection(nil)
	task := c.session.Load().task
	named, isStandIn := task.HostAt(netip.AddrPortFrom(c.address, c.port))
	if !isStandIn {
		named = rules.HostOf(c.address)
	}
	v := task.Policy().Connect(named, c.port)
	// The gateway's addresses stand for every other name.
	isGateway := c.address == sockets.AddrPort(c.socket.LocalAddr()).Addr() || c.address == rules.EnclosedGateway()
	opaque := v.Allowed() && v.Service.Protocol().NeedsAddress() && (isStandIn || !isGateway)
	if isStandIn || opaque {
		c.host = named
	}
	switch {
	case opaque && v.Service.Protocol().HasOperations():
		c.intercept(c.bounded(), v.Service, c.destination())
	case opaque:
		c.relay(c.bounded(), rules.TCP)
	case isStandIn && !v.Allowed() && c.port != 80 && c.port != 443:
		c.refuseStandIn(v)
	default:
		c.serveLayers(c.bounded())
	}
}

// refusedGreetingTimeout is how long a connection that will be refused has to show that it speaks HTTP. The
// client of another protocol may be waiting for the server to speak.
const refusedGreetingTimeout = time.Second

// refuseStandIn resets a connection that the policy refuses. If no "tcp" service has its host, a client that speaks
// HTTP or TLS gets to read the refusal.
func (c *client) refuseStandIn(v rules.Verdict) {
	const tlsHandshake = 0x16
	if !c.session.Load().task.Policy().HasTCP(c.host) {
		conn := c.bounded()
		_ = conn.SetDeadline(time.Now().Add(refusedGreetingTimeout))
		first := readStart(conn)
		if len(first) > 0 && (first[0] == tlsHandshake || startsLikeHTTP(first)) {
			c.serveLayers(sockets.NewReplay(conn, first))
			return
		}
	}
	c.record(c.event(v))
	sockets.Abort(c.socket)
}
