package scrub

import (
	"io"
	"slices"
)

// A Reader scrubs a stream. It holds back only bytes that could begin a match,
// so that a slow stream stays live.
type Reader struct {
	From io.Reader
	// Set is asked at every read, since a stream can outlast a secret's successor.
	Set func() Set

	buffer []byte // ready bytes, then held ones
	ready  int
	err    error
}

// Read implements io.Reader.
func (r *Reader) Read(p []byte) (int, error) {
	for r.ready == 0 && r.err == nil && len(p) > 0 {
		if len(r.buffer) >= len(p) {
			r.readPastHeld(len(p))
		} else if n := r.readInPlace(p); n > 0 {
			return n, nil
		}
	}
	n := copy(p, r.buffer[:r.ready])
	r.buffer, r.ready = r.buffer[n:], r.ready-n
	if r.ready > 0 {
		return n, nil
	}
	return n, r.err
}

// readInPlace is the usual way: the caller's buffer takes what was held and
// what is new, and no other copy is made.
func (r *Reader) readInPlace(p []byte) int {
	held := copy(p, r.buffer)
	n, err := r.From.Read(p[held:])
	data := p[:held+n]
	clean := r.settle(data, err)
	r.buffer = append(r.buffer[:0], data[clean:]...)
	return clean
}

func (r *Reader) readPastHeld(more int) {
	held := len(r.buffer)
	r.buffer = slices.Grow(r.buffer, more)
	n, err := r.From.Read(r.buffer[held : held+more])
	r.buffer = r.buffer[:held+n]
	r.ready = r.settle(r.buffer, err)
}

// settle scrubs data and says how much of it may go on. After a broken stream,
// what is held never does: it may be most of a secret.
func (r *Reader) settle(data []byte, err error) int {
	set := r.Set()
	set.Overwrite(data)
	if r.err = err; err == io.EOF { //nolint:errorlint // An error that wraps EOF is a broken stream.
		return len(data)
	}
	return len(data) - set.undecided(data)
}
