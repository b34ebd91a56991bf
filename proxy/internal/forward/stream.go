package forward

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
)

const bufferSize = 32 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// A streamWriter passes each piece of a body on as it comes, and notes the
// errors that goproxy ignores.
type streamWriter struct {
	http.ResponseWriter
	length int64 // of the body; negative if not known
	result Result
}

func (s *streamWriter) WriteHeader(status int) {
	s.ResponseWriter.WriteHeader(status)
	if s.length < 0 {
		s.Flush()
	}
}

func (s *streamWriter) Write(p []byte) (int, error) {
	n, err := s.ResponseWriter.Write(p)
	s.result.Bytes, s.result.WriteErr = s.result.Bytes+int64(n), err
	// The last piece goes out with the end of the response.
	if err == nil && s.result.Bytes != s.length {
		s.Flush()
	}
	return n, s.result.WriteErr
}

func (s *streamWriter) Flush() {
	if s.result.WriteErr == nil {
		s.result.WriteErr = http.NewResponseController(s.ResponseWriter).Flush()
	}
}

// Hijack is there because goproxy panics without it. No response becomes a relay.
func (s *streamWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return nil, nil, http.ErrNotSupported
}

// A body notes its read error in a Result.
type body struct {
	io.ReadCloser
	result *Result
}

// WriteTo makes io.Copy use a pooled buffer.
func (b body) WriteTo(w io.Writer) (total int64, err error) {
	buffer, _ := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	for {
		n, readErr := b.Read(buffer[:])
		if n > 0 {
			if _, err := w.Write(buffer[:n]); err != nil {
				return total, err
			}
			total += int64(n)
		}
		if readErr == io.EOF { //nolint:errorlint // An error that wraps EOF is a cut.
			return total, nil
		}
		if readErr != nil {
			b.result.ReadErr = readErr
			return total, readErr
		}
	}
}
