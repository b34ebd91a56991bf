// Package postgres serves the connections with protocol postgres. It logs the client in with its placeholder, logs
// in to the server with the real credential, and has each statement admitted before the server gets it.
//
// Only the goroutine that relays the server's responses writes to the client. To refuse a statement, the other one
// sends the server a text that cannot be parsed, and the server's error is replaced with the refusal. So the
// server itself aborts the transaction and skips the rest of a pipeline, and the refusal arrives in order.
package postgres

import (
	"errors"
	"fmt"
	"net"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/internal/protocol/sql/sqlwire"
	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/proxy/internal/failure"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// connectionCost is the memory of a connection's buffers, those of TLS included.
const connectionCost = 8 * bufferSize

// shared is what the connections of one task have in common.
type shared struct {
	classifier sqlwire.Classifier
	cancelKeys cancelKeys
}

func sharedBy(conn intercept.Conn) *shared {
	value, _ := conn.Shared(func() any { return new(shared) }).(*shared)
	return value
}

// Serve serves one connection from a sandbox until it is over.
func Serve(conn intercept.Conn) error {
	var memory share.Hold
	defer memory.Release()
	g := &greeting{conn: conn, client: conn.Client()}
	packet, err := g.readStartupPacket()
	if err != nil {
		return g.fail(err)
	}
	if packet.code == cancelRequestCode {
		sharedBy(conn).cancelKeys.cancel(packet.body)
		return nil
	}
	sqlwire.Warm()
	if err := conn.Reserve(&memory, connectionCost); err != nil {
		return g.fail(err)
	}
	s, err := g.openSession(packet)
	if err != nil {
		return g.fail(err)
	}
	return s.run()
}

// openSession logs the client in, and then the gateway. No credential is leased for a client that fails.
func (g *greeting) openSession(packet startupPacket) (*session, error) {
	start, err := parseStartup(packet)
	if err != nil {
		return nil, err
	}
	if negotiation := start.negotiation(); negotiation != nil {
		if err := send(g.client, negotiation); err != nil {
			return nil, err
		}
	}
	if err := g.authenticate(); err != nil {
		return nil, err
	}
	isReadOnly := rulesOnlyRead(g.conn, start.database)
	settings, err := start.settingsForServer(isReadOnly)
	if err != nil {
		return nil, err
	}
	request := intercept.Request{
		Location:   start.database,
		Operations: []rules.Operation{{Verb: sql.Connect}},
		Data:       [][]byte{packet.body},
	}
	socket, credential, err := g.conn.Dial(g.conn.Context(), request)
	if err != nil {
		return nil, err
	}
	server, err := logIn(g.conn, socket, credential, start.database, settings)
	if err != nil && g.conn.Service().HasClientCertificate() {
		return nil, failure.OfCertificateAtLogin(err, g.conn.Destination())
	}
	if err != nil {
		return nil, err
	}
	s := newSession(g.conn, g.client, server, start, isReadOnly)
	for name, value := range server.settings {
		if err := s.checkSetting(name, value); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// fail tells the client why it gets no session, and returns the error to record.
func (g *greeting) fail(err error) error {
	if !errors.Is(err, errClientLeft) {
		_ = send(g.client, responseTo(err, g.conn.Destination(), severityFatal))
	}
	return err
}

// send writes messages to a client that has no session yet.
func send(client net.Conn, messages ...pgproto3.BackendMessage) (err error) {
	var data []byte
	for _, message := range messages {
		data, err = message.Encode(data)
		if err != nil {
			return fmt.Errorf("encoding a message: %w", err)
		}
	}
	if _, err := client.Write(data); err != nil {
		return errClientLeft
	}
	return nil
}
