package postgres

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/exeat/exeat/internal/protocol/sql/sqlwire"
)

// FuzzStartup checks that no startup packet changes how the server reads text, or makes a session writable.
func FuzzStartup(f *testing.F) {
	for _, parameters := range []string{
		"user|a|database|app|DateStyle|ISO",
		"user|a|options|-c search_path=a\\ b --Default-Transaction-Read-Only=on",
		"user|a|client_encoding|'utf-8'|replication|0|_pq_.x|1",
		"user|a|options|-c options=-E",
		"user|a|Standard_Conforming_Strings|off",
	} {
		body := strings.ReplaceAll(parameters+"||", "|", "\x00")
		header := binary.BigEndian.AppendUint32(nil, uint32(packetHeaderSize+len(body)))
		f.Add(append(binary.BigEndian.AppendUint32(header, pgproto3.ProtocolVersion30), body...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		packet, err := readPacket(bytes.NewReader(data))
		if err != nil {
			return
		}
		start, err := parseStartup(packet)
		if err != nil {
			return
		}
		settings, err := start.settingsForServer(true)
		if err != nil {
			return
		}
		readsAlike := sqlwire.IsSafeEncoding(settings[settingEncoding]) && settings[settingStrings] == "on"
		if !readsAlike || settings[settingReadOnly] != "on" {
			t.Errorf("a setting is not pinned: %q", settings)
		}
		for name := range settings {
			if slices.Contains([]string{"", "options", "replication", "user", "database", "role"}, name) ||
				name != strings.ToLower(name) {
				t.Errorf("the server gets %q", name)
			}
		}
	})
}

// FuzzSCRAM checks that no fixed messages pass, since the server's nonce is new each time.
func FuzzSCRAM(f *testing.F) {
	f.Add(mechanismPlain, "n,,n=,r=abc", "c=biws,r=abc,p=AAAA")
	f.Add(mechanismBound, "p=tls-server-end-point,,n=,r=abc", ",p=")
	f.Add(mechanismPlain, "n,a=admin,n=,r=", "")
	f.Fuzz(func(t *testing.T, mechanism, first, final string) {
		initial, err := (&pgproto3.SASLInitialResponse{AuthMechanism: mechanism, Data: []byte(first)}).Encode(nil)
		if err != nil {
			return
		}
		exchange := &scramExchange{password: "placeholder", binding: []byte("hash")}
		if _, err := exchange.begin(initial[headerSize:]); err != nil {
			return
		}
		for _, message := range []string{final, exchange.echo + final} {
			if _, err := exchange.finish(message); err == nil {
				t.Errorf("%q passed", message)
			}
		}
	})
}

// FuzzMessageReader checks that the messages which it finds are, written anew, the start of the stream.
func FuzzMessageReader(f *testing.F) {
	f.Add([]byte("Q\x00\x00\x00\x06a\x00S\x00\x00\x00\x04d\x00\x00\x00\x03"))
	f.Add([]byte("d\xff\xff\xff\xff"))
	f.Add(append(appendHeader(nil, typeCopyData, 2*bufferSize), make([]byte, 2*bufferSize)...))
	f.Fuzz(func(t *testing.T, stream []byte) {
		r := newMessageReader(bytes.NewReader(stream), func() error { return nil })
		var written []byte
		for r.next() == nil {
			size := r.left
			body, err := io.ReadAll(r)
			if (err == nil) != (len(body) == size) {
				t.Fatalf("read %d of %d bytes, with the error %v", len(body), size, err)
			}
			written = append(appendHeader(written, r.kind, size), body...)
		}
		if !bytes.HasPrefix(stream, written) {
			t.Errorf("read %q", written)
		}
	})
}

// FuzzDescribeBinary checks that a value becomes one line of text, whose length the value bounds.
func FuzzDescribeBinary(f *testing.F) {
	f.Add(uint32(pgtype.NumericOID), []byte("\x00\x01\x7f\xff\x00\x00\x00\x00\x00\x01"))
	f.Add(uint32(pgtype.NumericOID), []byte("\x00\x02\x00\x00\x00\x00\x00\x02\x00\x0c\x13\x88"))
	f.Add(uint32(pgtype.TextArrayOID), []byte("\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x19"+
		"\x7f\xff\xff\xff\x00\x00\x00\x01\x00\x00\x00\x02a\n"))
	f.Add(uint32(pgtype.JSONBOID), []byte("\x01{}"))
	for _, oid := range decodedTypes {
		f.Add(oid, []byte{})
		f.Add(oid, []byte("\x7f\xff\xff\xff\xff\xff\xff\xfe"))
	}
	known := pgtype.NewMap()
	f.Fuzz(func(t *testing.T, oid uint32, value []byte) {
		text := describeBinary(known, oid, value)
		if !utf8.ValidString(text) || strings.Contains(text, "\n") || len(text) > 100*len(value)+100 {
			t.Errorf("%x became %.200q, of %d bytes", value, text, len(text))
		}
	})
}
