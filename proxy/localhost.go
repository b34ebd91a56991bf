package proxy

import (
	"context"
	"net"

	"github.com/exeat/exeat/proxy/internal/sockets"
	"github.com/exeat/exeat/rules"
)

// ServeLocalhost relays the connections to l, a listener on the sandbox's loopback, to the same port on the
// gateway's. Each is judged, charged and recorded as a tcp connection to localhost. ServeLocalhost returns,
// having closed l, when ctx ends.
func (s *Session) ServeLocalhost(ctx context.Context, l net.Listener) {
	port := sockets.AddrPort(l.Addr()).Port()
	accept(ctx, l, func(conn net.Conn) {
		c := s.proxy.newClient(conn)
		defer c.recoverConnection(nil)
		c.host = rules.Localhost()
		c.port = port
		if err := c.join(s); err != nil {
			_ = c.socket.Close()
			s.task.Record(c.event(refusalOf(err)))
			return
		}
		go func() {
			defer c.close()
			defer c.recoverConnection(nil)
			c.relay(c.bounded(), rules.TCP)
		}()
	})
}
