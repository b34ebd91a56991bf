package postgres

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// This file frames messages. pgproto3 holds each message whole, which a row or a piece of COPY data of up to a
// gigabyte does not allow, so it only decodes and encodes bodies.

const (
	// bufferSize is the most that one TLS record holds.
	bufferSize = 16 << 10
	// headerSize is that of a message's type and its length, which counts itself.
	headerSize = 1 + lengthSize
	lengthSize = 4
)

// These are the types of a client's messages.
const (
	typeBind         = 'B'
	typeClose        = 'C'
	typeDescribe     = 'D'
	typeExecute      = 'E'
	typeFunctionCall = 'F'
	typeFlush        = 'H'
	typeParse        = 'P'
	typeQuery        = 'Q'
	typeSync         = 'S'
	typeTerminate    = 'X'
	typeCopyFail     = 'f'
	typePassword     = 'p'
)

// These are the types of messages that both sides send.
const (
	typeCopyData = 'd'
	typeCopyDone = 'c'
)

// These are the types of a server's messages.
const (
	typeParseComplete        = '1'
	typeBindComplete         = '2'
	typeCloseComplete        = '3'
	typeNotification         = 'A'
	typeCommandComplete      = 'C'
	typeDataRow              = 'D'
	typeError                = 'E'
	typeCopyIn               = 'G'
	typeCopyOut              = 'H'
	typeEmptyQuery           = 'I'
	typeNotice               = 'N'
	typeParameterStatus      = 'S'
	typeRowDescription       = 'T'
	typeReady                = 'Z'
	typeNoData               = 'n'
	typePortalSuspended      = 's'
	typeParameterDescription = 't'
)

var errBadLength = errors.New("a message has an impossible length")

// A messageReader reads one message after another. As an io.Reader, it reads the body of the current one.
type messageReader struct {
	from *bufio.Reader
	kind byte
	// left is how much of the current body has not been consumed.
	left int
}

// newMessageReader returns a reader that calls flush before each read from the socket. So whatever has arrived
// together is passed on together, and nothing waits in a buffer for more.
func newMessageReader(socket io.Reader, flush func() error) *messageReader {
	return &messageReader{from: bufio.NewReaderSize(flushingReader{socket, flush}, bufferSize)}
}

type flushingReader struct {
	socket io.Reader
	flush  func() error
}

func (f flushingReader) Read(p []byte) (int, error) {
	if err := f.flush(); err != nil {
		return 0, err
	}
	return f.socket.Read(p)
}

// peekKind skips the rest of the current message, and returns the type of the next one.
func (r *messageReader) peekKind() (byte, error) {
	skipped, err := r.from.Discard(r.left)
	r.left -= skipped
	if err != nil {
		return 0, err
	}
	header, err := r.from.Peek(headerSize)
	if err != nil {
		return 0, err
	}
	return header[0], nil
}

// next moves to the next message.
func (r *messageReader) next() (err error) {
	r.kind, err = r.peekKind()
	if err != nil {
		return err
	}
	header, _ := r.from.Peek(headerSize)
	length := binary.BigEndian.Uint32(header[1:])
	if length < lengthSize || length > math.MaxInt32 {
		return errBadLength
	}
	r.left = int(length) - lengthSize
	_, err = r.from.Discard(headerSize)
	return err
}

// head returns as much of the body as fits the buffer. It is valid until the next read.
func (r *messageReader) head() ([]byte, error) { return r.from.Peek(min(r.left, bufferSize)) }

// hasMore reports whether something can be read without waiting.
func (r *messageReader) hasMore() bool {
	if r.left == 0 {
		return r.from.Buffered() > headerSize
	}
	return r.from.Buffered() > 0
}

func (r *messageReader) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	n, err := r.from.Read(p[:min(len(p), r.left)])
	r.left -= n
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func appendHeader(to []byte, kind byte, bodySize int) []byte {
	return binary.BigEndian.AppendUint32(append(to, kind), uint32(bodySize+lengthSize))
}

// A serverWriter buffers messages for the server. It reports no errors: after one it writes nothing more, and the
// goroutine that reads from the server ends the session once it has relayed the server's last words.
type serverWriter struct{ to *bufio.Writer }

func (w serverWriter) write(kind byte, body []byte) {
	_, _ = w.to.Write(appendHeader(w.to.AvailableBuffer(), kind, len(body)))
	_, _ = w.to.Write(body)
}

func (w serverWriter) flush() { _ = w.to.Flush() }
