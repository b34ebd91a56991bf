package gitwire

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/exeat/exeat/internal/contentcoding"
	"github.com/exeat/exeat/internal/protocol/content"
)

// A packet's length counts its own four digits (gitprotocol-common).
const (
	lengthSize     = 4
	maxPacket      = 65520
	maxSmallPacket = 1000
	flush          = "0000"
)

// A lineReader reads pkt-lines, [content.Limit] bytes of them at most.
type lineReader struct {
	source  *source
	decoded io.Reader
	size    int
	hold    func(n int64) error
}

// A source keeps its reader's error, to tell a broken connection from a broken body.
type source struct {
	from io.Reader
	err  error
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.from.Read(p)
	if err != nil && err != io.EOF {
		s.err = err
	}
	return n, err
}

func openLines(header http.Header, body io.Reader) (*lineReader, error) {
	coding, err := contentcoding.FromHeader(header)
	if err != nil || (coding != "" && coding != "gzip") {
		return nil, errors.New("its Content-Encoding is not gzip")
	}
	r := &lineReader{source: &source{from: body}}
	// Neither decoder holds anything to close.
	r.decoded, err = contentcoding.NewReader(r.source, coding)
	if err != nil {
		return nil, r.explain(err)
	}
	return r, nil
}

// untilFlush calls add with each line up to a flush packet, without the one newline that may end the line.
func (r *lineReader) untilFlush(add func(line string) error) error {
	for {
		line, err := r.packet()
		if err != nil || line == "" {
			return err
		}
		if err := add(strings.TrimSuffix(line, "\n")); err != nil {
			return err
		}
	}
}

// packet returns the payload of the next packet, which is empty only for a flush.
func (r *lineReader) packet() (string, error) {
	digits, err := r.take(lengthSize)
	if err != nil || digits == flush {
		return "", err
	}
	// 0001 to 0004 end the list for some servers and not for others.
	length, err := strconv.ParseUint(digits, 16, 16)
	if err != nil || length <= lengthSize || length > maxPacket || digits != strings.ToLower(digits) {
		return "", errors.New("a pkt-line has an invalid length")
	}
	return r.take(int(length) - lengthSize)
}

// take reads exactly n bytes, after reserving memory for them.
func (r *lineReader) take(n int) (string, error) {
	r.size += n
	if r.size > content.Limit {
		return "", content.ErrTooLarge
	}
	// A line is kept as an operation, and again as text.
	if err := r.hold(2*int64(n) + 64); err != nil {
		return "", err
	}
	data := make([]byte, n)
	if _, err := io.ReadFull(r.decoded, data); err != nil {
		return "", r.explain(err)
	}
	return string(data), nil
}

// end requires that nothing is left.
func (r *lineReader) end() error {
	switch _, err := io.ReadFull(r.decoded, make([]byte, 1)); {
	case err == nil:
		return errors.New("it has no commands, yet goes on after its flush")
	case err != io.EOF:
		return r.explain(err)
	}
	return nil
}

// explain turns a read error into one that quotes nothing of the body.
func (r *lineReader) explain(err error) error {
	switch {
	case r.source.err != nil:
		return fmt.Errorf("its body cannot be read: %w", r.source.err)
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("it is cut short")
	}
	return errors.New("it is not the gzip that its Content-Encoding says")
}

func appendPacket(to []byte, payload string) []byte {
	return fmt.Appendf(to, "%04x%s", lengthSize+len(payload), payload)
}
