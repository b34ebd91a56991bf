package proxy

import (
	"fmt"

	"github.com/exeat/exeat/internal/protocol/sql/sqlwire"
	"github.com/exeat/exeat/rules"
)

// This file lists the handlers of the protocols other than HTTP.

// serveProtocol runs the handler of the connection's protocol until the connection is over.
func (c *interceptedConn) serveProtocol() error {
	switch c.protocol {
	case rules.Postgres:
		return c.servePostgres()
	default:
		return errNoHandler(c.protocol)
	}
}

// readText sets the operations of a request from the statement or the command that its client would send.
func readText(r *rules.Request, text string) error {
	switch r.Protocol {
	case rules.Postgres:
		return sqlwire.ReadText(r, text)
	default:
		return errNoHandler(r.Protocol)
	}
}

func errNoHandler(protocol rules.Protocol) error {
	return protocolNotAllowed(fmt.Sprintf("the gateway does not speak protocol %s", protocol))
}
