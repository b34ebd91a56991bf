package postgres

import (
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"

	"github.com/exeat/exeat/proxy/internal/failure"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/proxy/internal/sockets"
	"github.com/exeat/exeat/rules"
)

// These codes stand in place of a protocol version in a connection's first packets.
const (
	cancelRequestCode = 1234<<16 | 5678
	sslRequestCode    = 1234<<16 | 5679
	gssRequestCode    = 1234<<16 | 5680
)

const (
	// packetHeaderSize is that of such a packet's length and code.
	packetHeaderSize = 8
	// maxGreetingMessage is PostgreSQL's own limit on a startup packet.
	maxGreetingMessage = 10_000
	// tlsHandshakeRecord is the first byte from a client that starts TLS without asking.
	tlsHandshakeRecord = 0x16
	alpnProtocol       = "postgresql"
)

// A greeting is a connection before its session. It reads no byte ahead, so nothing that came in plaintext can be
// taken for a part of the TLS stream.
type greeting struct {
	conn   intercept.Conn
	client net.Conn
	// certificate is set once the client uses TLS.
	certificate *tls.Certificate
}

type startupPacket struct {
	code uint32
	body []byte
}

// readStartupPacket answers the requests for encryption, and returns the packet that follows them.
func (g *greeting) readStartupPacket() (startupPacket, error) {
	if err := g.acceptDirectTLS(); err != nil {
		return startupPacket{}, err
	}
	hasDeclinedGSS := false
	for {
		packet, err := readPacket(g.client)
		switch {
		case err != nil:
			return packet, err
		case packet.code != sslRequestCode && packet.code != gssRequestCode:
			return packet, nil
		case g.certificate != nil || (packet.code == gssRequestCode && hasDeclinedGSS):
			return packet, violation("the client asked for encryption twice")
		case packet.code == gssRequestCode:
			hasDeclinedGSS = true
			_, _ = io.WriteString(g.client, "N")
		default:
			_, _ = io.WriteString(g.client, "S")
			if err := g.handshake(); err != nil {
				return packet, err
			}
		}
	}
}

func (g *greeting) acceptDirectTLS() error {
	first := make([]byte, 1)
	if _, err := io.ReadFull(g.client, first); err != nil {
		return errClientLeft
	}
	g.client = sockets.NewReplay(g.client, first)
	if first[0] != tlsHandshakeRecord {
		return nil
	}
	return g.handshake()
}

func (g *greeting) handshake() error {
	certificate, err := g.conn.Certificate()
	if err != nil {
		return &rules.Refusal{Reason: rules.ClientTLS, Message: failure.ErrCannotSign.Error()}
	}
	secure := tls.Server(g.client, &tls.Config{
		Certificates:           []tls.Certificate{*certificate},
		NextProtos:             []string{alpnProtocol},
		MinVersion:             tls.VersionTLS12,
		SessionTicketsDisabled: true,
	})
	g.client = secure
	if err := secure.HandshakeContext(g.conn.Context()); err != nil {
		return &rules.Refusal{Reason: rules.ClientTLS, Message: failure.DescribeHandshake(err)}
	}
	g.certificate = certificate
	return nil
}

func readPacket(client io.Reader) (startupPacket, error) {
	var header [packetHeaderSize]byte
	if _, err := io.ReadFull(client, header[:]); err != nil {
		return startupPacket{}, errClientLeft
	}
	length := binary.BigEndian.Uint32(header[:])
	if length < packetHeaderSize || length > maxGreetingMessage {
		return startupPacket{}, violation("the client did not start with PostgreSQL's protocol")
	}
	packet := startupPacket{code: binary.BigEndian.Uint32(header[lengthSize:])}
	packet.body = make([]byte, length-packetHeaderSize)
	if _, err := io.ReadFull(client, packet.body); err != nil {
		return startupPacket{}, errClientLeft
	}
	return packet, nil
}

// readAuthentication returns the body of the client's next message of the login.
func (g *greeting) readAuthentication() ([]byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(g.client, header[:]); err != nil || header[0] == typeTerminate {
		return nil, errClientLeft
	}
	length := binary.BigEndian.Uint32(header[1:])
	if header[0] != typePassword || length < lengthSize || length > maxGreetingMessage {
		return nil, errMalformedLogin
	}
	body := make([]byte, length-lengthSize)
	if _, err := io.ReadFull(g.client, body); err != nil {
		return nil, errClientLeft
	}
	return body, nil
}
