package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
)

// stallTimeout is how long a reader at the other end of a pipe may keep a record waiting.
const stallTimeout = 2 * time.Second

// A Log appends records to one file. Each goes out in a single write, so that
// processes can share a file and a crash loses nothing that was reported as
// written.
type Log struct {
	writer string
	file   *os.File

	mu      sync.Mutex
	seq     uint64
	line    bytes.Buffer
	torn    bool  // the file does not end with a newline
	failure error // of the latest write
	lost    uint64
}

// Open appends to the file at path, and creates it for its owner alone.
func Open(path string) (*Log, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot open the audit log: %w; give --audit a file in a directory that you can write", err)
	}
	return &Log{writer: NewID(), file: file, torn: endsMidLine(path)}, nil
}

func endsMidLine(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var last [1]byte
	_, err = file.ReadAt(last[:], info.Size()-1)
	return err == nil && last[0] != '\n'
}

// Write stamps r and appends it. A record that is lost leaves a gap in seq.
func (l *Log) Write(r Record) error {
	r = r.Printable()
	if r.ID == "" {
		r.ID = NewID()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seq++
	r.V, r.Writer, r.Seq, r.Time = formatVersion, l.writer, l.seq, time.Now().UTC()
	if l.failure = l.append(r); l.failure != nil {
		l.lost++
	}
	return l.failure
}

func (l *Log) append(r Record) error {
	if err := l.checkLinked(); err != nil {
		return err
	}
	l.line.Reset()
	if l.torn {
		l.line.WriteByte('\n')
	}
	if err := json.NewEncoder(&l.line).Encode(r); err != nil {
		return err
	}
	// Only a pipe or a terminal takes a deadline. One that is known to be stuck
	// does not get to hold up each record in turn.
	wait := stallTimeout
	if errors.Is(l.failure, os.ErrDeadlineExceeded) {
		wait = time.Millisecond
	}
	_ = l.file.SetWriteDeadline(time.Now().Add(wait))
	n, err := l.file.Write(l.line.Bytes())
	if n > 0 {
		l.torn = l.line.Bytes()[n-1] != '\n'
	}
	return err
}

// Check reports why a record written now would probably be lost.
func (l *Log) Check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure != nil {
		return l.failure
	}
	return l.checkLinked()
}

// checkLinked notices a deleted file, to which writes still succeed.
func (l *Log) checkLinked() error {
	info, err := l.file.Stat()
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && info.Mode().IsRegular() && stat.Nlink == 0 {
		return errors.New("the file was deleted")
	}
	return nil
}

// Close closes the file, and reports if any record was lost.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.file.Close()
	if l.lost > 0 {
		err = errors.Join(fmt.Errorf("%d records could not be written to %s", l.lost, l.file.Name()), l.failure, err)
	}
	return err
}
