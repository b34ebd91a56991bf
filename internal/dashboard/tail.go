package dashboard

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/audit"
)

const (
	// maxCatchUp is the most that is read of a log at a time. What lies before it is passed over.
	maxCatchUp = 32 << 20
	// headSize bytes of a file hold a writer, a number and a time, and so tell it from any other.
	headSize = 96
	// maxRotated is how many rotated files are looked into.
	maxRotated = 4
)

var errNoFile = errors.New("it is no regular file, so it cannot be read back; give --audit a file")

// A tail is a place in a log, which it finds again after a rotation.
type tail struct {
	path, head string
	offset     int64
	changed    time.Time
}

// A stretch is the unread part of one file.
type stretch struct {
	file     *os.File
	head     string
	from, to int64
	changed  time.Time
}

// isDescriptor finds a path that means another file in each process.
func isDescriptor(path string) bool {
	return path == "/dev/stdout" || path == "/dev/stderr" || strings.HasPrefix(path, "/dev/fd/")
}

func openStretch(path string) (stretch, error) {
	// To open a pipe would block, and to read it would take records from their reader.
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() || isDescriptor(path) {
		return stretch{}, errNoFile
	}
	file, err := os.Open(path)
	if err == nil {
		info, err = file.Stat()
	}
	if err != nil {
		return stretch{}, err
	}
	head := make([]byte, headSize)
	n, _ := file.ReadAt(head, 0)
	return stretch{file, string(head[:n]), 0, info.Size(), info.ModTime()}, nil
}

// resolved is the path as the log's writers have it, beside which they rotate it.
func (t *tail) resolved() string {
	if path, err := filepath.EvalSymlinks(t.path); err == nil && !isDescriptor(t.path) {
		return path
	}
	return t.path
}

func (t *tail) isIn(s stretch) bool { return t.head != "" && s.head == t.head && s.to >= t.offset }

// unread returns the stretches oldest first.
func (t *tail) unread() ([]stretch, error) {
	path := t.resolved()
	current, err := openStretch(path)
	if err != nil {
		return nil, err
	}
	all := []stretch{current}
	if !t.isIn(current) {
		all = append(t.rotated(path, current), current)
	}
	if t.isIn(all[0]) {
		all[0].from = t.offset
	}
	return all, nil
}

// rotated goes back as far as the tail's own file, or one that is older than that.
func (t *tail) rotated(path string, current stretch) (all []stretch) {
	names := audit.Rotated(path)
	for _, name := range slices.Backward(names[max(0, len(names)-maxRotated):]) {
		s, err := openStretch(name)
		if err != nil {
			continue
		}
		// The current one may have been rotated since it was opened.
		if s.head == current.head || !t.isIn(s) && !s.changed.After(t.changed) {
			_ = s.file.Close()
			continue
		}
		if all = slices.Insert(all, 0, s); t.isIn(s) {
			break
		}
	}
	return all
}

// read gives take each whole line that is new, and returns how many bytes it passed over.
func (t *tail) read(take func(line []byte)) (skipped int64, err error) {
	all, err := t.unread()
	excess := int64(-maxCatchUp)
	for _, s := range all {
		excess += s.to - s.from
	}
	for _, s := range all {
		skip := min(max(excess, 0), s.to-s.from)
		s.from, excess, skipped = s.from+skip, excess-skip, skipped+skip
		if end := s.lines(skip > 0, take); len(s.head) == headSize {
			t.head, t.offset, t.changed = s.head, end, s.changed
		}
		_ = s.file.Close()
	}
	return skipped, err
}

// lines returns where the last whole line ends. It passes over one that is too long for a record.
func (s stretch) lines(isMidLine bool, take func([]byte)) (end int64) {
	if s.from == s.to || len(s.head) < headSize {
		return s.from
	}
	input := bufio.NewReaderSize(io.NewSectionReader(s.file, s.from, s.to-s.from), audit.MaxLine+1)
	for end = s.from; ; {
		line, err := input.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return end
		}
		if err == nil && !isMidLine {
			take(bytes.TrimSuffix(line, []byte("\n")))
		}
		end, isMidLine = end+int64(len(line)), err != nil
	}
}
