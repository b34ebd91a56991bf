package proxy

import (
	"context"
	"net"

	"golang.org/x/time/rate"

	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// Reserved is how much of each pool the tasks of the session's proxy hold.
func (s *Session) Reserved() [6]int64 {
	p := s.proxy.pools
	return [6]int64{
		p.descriptors.Used(), p.connections.Used(), p.bodies.Used(),
		p.buffers.Used(), p.windows.Used(), p.refusals.Used(),
	}
}

// ResetStageErrorLimit lets internal errors be logged again, however many earlier tests have caused.
func ResetStageErrorLimit() {
	stageErrors = &rate.Sometimes{First: stageErrors.First, Interval: stageErrors.Interval}
}

// ReplaceHandler has serve handle every connection with protocol postgres or ssh.
func (p *Proxy) ReplaceHandler(serve func(intercept.Conn) error) {
	p.serveProtocol = func(c *interceptedConn) error { return serve(c) }
}

// ReplaceDial has the proxy reach every origin through dial, for a test that uses no network.
func (p *Proxy) ReplaceDial(dial func() net.Conn) {
	p.dialOrigin = func(context.Context, *rules.Service, rules.Destination) (net.Conn, error) { return dial(), nil }
}
