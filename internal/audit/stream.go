package audit

import (
	"errors"
	"os"
	"time"
)

// stallTimeout is how long a record may be kept waiting, by the reader of a pipe
// or by a process that has the file locked.
const stallTimeout = 2 * time.Second

// An output is where lines go: a [file] or a [stream].
type output interface {
	next() tie
	// mostLines is how many one put may have.
	mostLines() int
	// put appends lines, of which the last has the hash. It returns how many bytes
	// count as written. The records of the rest may be put again.
	put(lines []byte, hash string) (int, error)
	// spare reports why the records of traffic that starts now might not fit.
	spare() error
	Close() error
}

// A stream is a pipe, a terminal or a device.
type stream struct {
	*os.File
	rest  []byte // of a line that went out in part
	stuck bool
}

func (*stream) next() tie { return tie{after: InStream} }

// mostLines keeps a write short enough that no other writer's gets into it.
func (*stream) mostLines() int { return 1 }

func (s *stream) put(line []byte, _ string) (int, error) {
	if err := s.spare(); err != nil {
		return 0, err
	}
	n, err := s.write(line)
	if n == 0 {
		return 0, err
	}
	s.rest = append(s.rest, line[n:]...)
	return len(line), nil
}

func (s *stream) spare() error {
	if len(s.rest) == 0 {
		return nil
	}
	n, err := s.write(s.rest)
	s.rest = s.rest[n:]
	return err
}

// write does not let a reader that is known to be stuck hold up each record in turn.
func (s *stream) write(data []byte) (int, error) {
	wait := stallTimeout
	if s.stuck {
		wait = time.Millisecond
	}
	_ = s.SetWriteDeadline(time.Now().Add(wait))
	n, err := s.Write(data)
	s.stuck = errors.Is(err, os.ErrDeadlineExceeded)
	return n, err
}

func (s *stream) Close() error { return errors.Join(s.spare(), s.File.Close()) }
