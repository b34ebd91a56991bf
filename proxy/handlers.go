package proxy

import (
	"fmt"

	"github.com/exeat/exeat/internal/protocol/sql/sqlwire"
	"github.com/exeat/exeat/proxy/internal/ssh"
	"github.com/exeat/exeat/rules"
)

// This file lists the handlers of the protocols other than HTTP.

// SSHConfig has the host key with which the proxy ends SSH, and reads the keys that it expects of origins.
type SSHConfig = ssh.Config

// serveProtocol runs the handler of the connection's protocol until the connection is over.
func (c *interceptedConn) serveProtocol() error {
	switch c.protocol {
	case rules.Postgres:
		return c.servePostgres()
	case rules.SSH:
		return ssh.Serve(c, c.session.proxy.config.SSH)
	default:
		return errNoHandler(c.protocol)
	}
}

// readText sets the operations of a request from the statement or the command that its client would send.
func readText(r *rules.Request, text string) error {
	switch r.Protocol {
	case rules.Postgres:
		return sqlwire.ReadText(r, text)
	case rules.SSH:
		return ssh.ReadText(r, text)
	default:
		return errNoHandler(r.Protocol)
	}
}

func errNoHandler(protocol rules.Protocol) error {
	return protocolNotAllowed(fmt.Sprintf("the gateway does not speak protocol %s", protocol))
}
