// Package proxy stands between a sandbox and its origins. It opens TLS, judges
// each request, and forwards those that pass to an address that it has checked.
//
// Transparent connections, CONNECT tunnels and absolute-form requests, over
// HTTP/1.1 or HTTP/2, meet in one pipeline. Nothing falls back to a raw relay: bytes
// pass unjudged only where the policy says so.
//
// The package is part of Exeat's implementation, and not a supported API: it may change in any release.
//
// # Terms
//
//   - An origin is the server that a request is meant for.
//   - To judge a request is to ask the policy for its verdict.
//   - To charge bytes or requests is to count them against the task's limits.
//   - A head is a message's first line and headers. A body is held if it is buffered whole before it is sent.
//   - A task's share is its part of the process's memory and file descriptors, from which it reserves.
//   - A stream or session is cut off when a limit, a reload or the end of its task stops it midway.
//   - An explicit listener serves clients that are configured to use a proxy. Other traffic is redirected.
package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/proxy/internal/dial"
	"github.com/exeat/exeat/proxy/internal/failure"
	"github.com/exeat/exeat/proxy/internal/forward"
	"github.com/exeat/exeat/proxy/internal/headers"
	"github.com/exeat/exeat/proxy/internal/sockets"
	"github.com/exeat/exeat/rules"
)

// Config is what all tasks of a Proxy share.
type Config struct {
	// Certificate returns what the proxy shows to a client that asks for a host.
	Certificate func(rules.Host) (*tls.Certificate, error)
	// SSH is needed only for services with protocol ssh.
	SSH SSHConfig
	// RecordTaskless gets the requests that belong to no task. Only
	// [Proxy.ServeExplicit] needs it.
	RecordTaskless func(Event)
	// Roots verifies origins. Nil means the system's.
	Roots *x509.CertPool
	// Nameserver, if valid, replaces the servers in /etc/resolv.conf.
	Nameserver netip.AddrPort
	// Dialer makes each socket to an origin or a name server, once its address has been checked.
	Dialer net.Dialer
	// Upstream, if set, is an http or https proxy through which origins are reached,
	// but for those that Bypass lists in the way of NO_PROXY.
	Upstream *url.URL
	Bypass   string
	// Limits are divided among the tasks. A zero field stands for the process's own limit.
	Limits share.Limits
	// SingleTask says that only one task runs at a time, which may then use all of them.
	SingleTask bool
}

// Limits on what a sandbox or an origin can make the gateway hold.
const (
	maxHeaderBytes = headers.MaxSize
	headerTimeout  = 30 * time.Second
	idleTimeout    = 5 * time.Minute
	// silenceTimeout ends an exchange in which no byte has moved.
	silenceTimeout = 15 * time.Minute
	// These are per task.
	maxConnections   = 4096
	maxRequests      = 4096
	maxWildcardNames = 10_000
)

// errSilence is the cause with which silenceTimeout ends a stream.
var errSilence error = failure.SilenceError{Timeout: silenceTimeout}

// A Proxy holds the parts that tasks share. It starts nothing by itself: each
// goroutine belongs to a [Session] or to a call of [Proxy.ServeExplicit].
type Proxy struct {
	config Config
	dialer *dial.Dialer
	// dialOrigin is dialer.Dial, except in tests.
	dialOrigin func(context.Context, *rules.Service, rules.Destination) (net.Conn, error)
	// serveProtocol is the method of that name, except in tests.
	serveProtocol func(*interceptedConn) error
	forwarder     *forward.Forwarder
	splices       chan struct{} // has a slot for each splice under way

	pools pools
	// unauthenticated has the large heads of connections that have shown no token.
	unauthenticated *share.Account

	activeRequests atomic.Int64
	// draining ends when Drain is called.
	draining      context.Context
	startDraining context.CancelFunc
	halted        atomic.Pointer[rules.Refusal]
}

// New returns a Proxy.
func New(config Config) *Proxy {
	config.Limits = config.Limits.OrProcess()
	p := &Proxy{
		config:    config,
		dialer:    dial.New(config.Nameserver, countingSockets(config.Dialer)),
		forwarder: forward.New(),
		splices:   make(chan struct{}, min(maxSplices, config.Limits.Splices())),
		pools:     newPools(config.Limits, config.SingleTask),
	}
	p.dialOrigin = p.dialer.Dial
	p.serveProtocol = (*interceptedConn).serveProtocol
	p.draining, p.startDraining = context.WithCancel(context.Background())
	p.unauthenticated = p.pools.refusals.Open()
	if config.Upstream != nil {
		p.dialer.UseParent(config.Upstream, config.Bypass, config.Roots)
	}
	return p
}

// DenyAddr closes another of the gateway's listeners to every task.
func (p *Proxy) DenyAddr(listener net.Addr) { p.dialer.DenyAddr(sockets.AddrPort(listener)) }

// DenyListeners closes the listeners of other processes on this machine to every task. Before each
// connection to a local address, find is asked for the listeners on its port. DenyListeners must be
// called before the first request.
func (p *Proxy) DenyListeners(find func(port uint16) ([]netip.AddrPort, error)) {
	p.dialer.DenyListeners(find)
}

// Halt stops the bytes of every session in one step, until lift is called. It covers the
// time that it takes to cut a thousand sessions, each of which wakes its goroutines.
func (p *Proxy) Halt(why rules.Refusal) (lift func()) {
	p.halted.Store(&why)
	return func() { p.halted.Store(nil) }
}

// Drain closes HTTP/1.1 connections that are between two requests at once, and has each other connection close
// after its current or first request. It returns when no request is under way or ctx ends. It closes no listener.
func (p *Proxy) Drain(ctx context.Context) {
	p.startDraining()
	// Two checks in a row must find nothing, since the end of a response goes out after its handler has returned.
	idleChecks := 0
	for idleChecks < 2 && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
		idleChecks++
		if p.activeRequests.Load() > 0 {
			idleChecks = 0
		}
	}
}

func (p *Proxy) isDraining() bool { return p.draining.Err() != nil }
