package postgres

import (
	"errors"
	"io"

	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// copyRefused is the body of the CopyFail with which the gateway ends a COPY.
const copyRefused = "exeat refused the data\x00"

// relayCopies passes on the data of each COPY FROM STDIN in a step, and returns once the step is over. It waits for
// the server to ask, since the server ignores a Sync during a COPY and answers it at any other time.
func (s *session) relayCopies(st *step) error {
	for {
		isOver := false
		err := s.await(func() bool {
			isOver = !st.wantsData
			return st.wantsData || st.isDone || len(s.steps) == 0
		})
		if err != nil || isOver {
			return err
		}
		if err := s.relayCopy(st); err != nil {
			return err
		}
	}
}

// relayCopy passes on the data of one COPY. It screens the data as one stream, since a client can split a secret
// between two messages.
func (s *session) relayCopy(st *step) error {
	data := &copyReader{session: s, step: st}
	screened := s.conn.ScreenReader(data)
	chunk := make([]byte, bufferSize-headerSize)
	for {
		n, readErr := screened.Read(chunk)
		if n > 0 {
			err := st.execution.charge(intercept.Meter.Upload, n)
			if errors.Is(err, errFinished) {
				return s.await(func() bool { return !st.wantsData })
			} else if err != nil {
				return err
			}
			s.toServer.write(typeCopyData, chunk[:n])
		}
		if readErr != nil {
			return s.endCopy(st, readErr)
		}
	}
}

// endCopy ends a COPY whose data has ended with the given error.
func (s *session) endCopy(st *step, end error) error {
	_, isOrdinary := errors.AsType[*sqlError](end)
	refusal, isRefusal := errors.AsType[*rules.Refusal](end)
	var replacement error
	switch {
	case errors.Is(end, errFinished):
		return nil
	case errors.Is(end, io.EOF):
	case errors.Is(end, errCopyFailed):
		reason, err := s.fromClient.head()
		if err != nil {
			return clientError(err)
		}
		// The server would only quote the client's reason, so it does not get it.
		message := "COPY from stdin failed: " + errorField(append([]byte{'M'}, reason...), 'M')
		replacement = &sqlError{code: codeQueryCanceled, message: message, cause: rejected(codeQueryCanceled)}
	case isRefusal && !isOrdinary:
		replacement = refusal
	default:
		return end
	}
	s.mu.Lock()
	st.wantsData = false
	st.refusal = replacement
	s.mu.Unlock()
	if replacement == nil {
		s.toServer.write(typeCopyDone, nil)
	} else {
		s.toServer.write(typeCopyFail, []byte(copyRefused))
	}
	return nil
}

var errCopyFailed = errors.New("the client has given up the COPY")

// A copyReader reads the client's CopyData messages as one stream. It ends with io.EOF at CopyDone, with
// errCopyFailed at CopyFail, and with errFinished if the client goes on to something else after the server's error.
type copyReader struct {
	session  *session
	step     *step
	isInData bool
}

func (r *copyReader) Read(p []byte) (n int, err error) {
	from := r.session.fromClient
	for n < len(p) && (n == 0 || from.hasMore()) {
		if r.isInData && from.left > 0 {
			more, err := from.Read(p[n:])
			n += more
			if err != nil {
				return n, clientError(err)
			}
		} else if err := r.next(); err != nil {
			return n, err
		}
	}
	return n, nil
}

func (r *copyReader) next() error {
	s := r.session
	kind, err := s.fromClient.peekKind()
	if err != nil {
		return clientError(err)
	}
	r.isInData = kind == typeCopyData
	if !r.isInData {
		s.mu.Lock()
		wantsData := r.step.wantsData
		s.mu.Unlock()
		if !wantsData {
			return errFinished
		}
	}
	if err := s.fromClient.next(); err != nil {
		return clientError(err)
	}
	switch kind {
	case typeCopyData, typeSync, typeFlush:
		return nil
	case typeCopyDone:
		return io.EOF
	case typeCopyFail:
		return errCopyFailed
	case typeTerminate:
		return errClientLeft
	}
	return violation("the client sent a message of type 0x%02x during COPY", kind)
}
