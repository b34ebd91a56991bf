package proxy

import (
	"context"
	"net"

	"github.com/exeat/exeat/proxy/internal/postgres"
)

func (c *interceptedConn) servePostgres() error { return postgres.Serve(postgresConn{c}) }

// A postgresConn is a connection that can reach its origin once more after it has been cut off.
type postgresConn struct{ *interceptedConn }

// DialAgain connects for a cancel request, which has nothing of the sandbox's in it. Without one, a statement would
// run on after the end of its task or the kill switch, since the server does not notice a closed socket.
func (c postgresConn) DialAgain(ctx context.Context) (net.Conn, error) {
	service := c.admitted.Load().event.Verdict.Service
	if c.ctx.Err() != nil {
		return c.session.proxy.dialOrigin(ctx, service, c.dest)
	}
	return c.session.dial(ctx, service, c.dest)
}
