package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"time"
)

// The values of [Link.After] that are not hashes.
const (
	// AtStart is on the first line of a file.
	AtStart = "start"
	// InStream is on every line sent to a pipe or a device, whose other lines a writer cannot see.
	InStream = "stream"
)

// The operations of checkpoints.
const (
	Periodic = "periodic"
	Rotate   = "rotate"   // a writer's last line in a file that was renamed
	Continue = "continue" // its first in the next
	Closing  = "close"    // its last of all
)

// TornMark ends a line that its writer did not finish. It makes the line
// invalid as JSON, so that nothing can enter the log as a record by passing as torn.
const TornMark = " <torn>"

// MaxLine bounds what a reader must hold. No record comes near it.
const MaxLine = 1 << 20

// maxRecord leaves room in MaxLine for a few torn lines after a whole one.
const maxRecord = MaxLine / 8

// maxLink is more than a record's stamp, Link and seal take.
const maxLink = 1024

var errTooLong = errors.New("the record is too long")

// A Link holds a record in its place. The log fills it in.
type Link struct {
	// Prev is the [Hash] of the writer's line before this one.
	Prev string `json:"prev,omitempty"`
	// After is the Hash of the file's line before this one, together with any
	// torn lines in between. It is left out where it equals Prev.
	After string `json:"after,omitempty"`
	// Foreign says that the writer's key did not write the line of After. Without
	// it, a signature would come to cover whatever was appended to the file.
	Foreign bool   `json:"foreign,omitempty"`
	Key     string `json:"key,omitempty"`
	Sig     string `json:"sig,omitempty"`
	MAC     string `json:"mac,omitempty"`
}

// Hash is the SHA-256 of a line without its newline, in hex.
func Hash(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}

// A tie is what the next line will follow.
type tie struct {
	after   string
	foreign bool
	mend    string // what ends an unfinished last line
}

// tieTo reads the tie from the last bytes of a file. It needs more of them unless
// ok; with whole, they start at the start of the file.
func tieTo(end []byte, whole bool, key Key) (t tie, ok bool) {
	if len(end) == 0 {
		return tie{after: AtStart}, true
	}
	end, finished := bytes.CutSuffix(end, []byte("\n"))
	if !finished {
		if t.mend = "\n"; !key.Wrote(lastLine(end)) {
			t.mend, end = TornMark+"\n", append(end, TornMark...)
		}
	}
	for rest := end; ; {
		line := lastLine(rest)
		start := len(rest) - len(line)
		if start == 0 || !bytes.HasSuffix(line, []byte(TornMark)) {
			t.after, t.foreign = Hash(end[start:]), !key.Wrote(line)
			return t, start > 0 || whole
		}
		rest = rest[:start-1]
	}
}

func lastLine(text []byte) []byte { return text[bytes.LastIndexByte(text, '\n')+1:] }

// A chain is one writer's lines. It moves on only when a line is out, so seq has no gaps.
type chain struct {
	key    Key
	writer string
	seq    uint64
	prev   string
	// unsigned is when the first line after the latest checkpoint was written, if any was.
	unsigned time.Time
	buffer   bytes.Buffer
}

// append sends r to out as the next line.
func (c *chain) append(out output, r Record) error {
	t := out.next()
	r.V, r.Writer, r.Seq, r.Link = Version, c.writer, c.seq+1, Link{Prev: c.prev, Foreign: t.foreign}
	if t.after != c.prev {
		r.After = t.after
	}
	if r.Kind == Checkpoint {
		r.Key = c.key.String()
	}
	c.buffer.Reset()
	if err := json.NewEncoder(&c.buffer).Encode(r); err != nil {
		return err
	}
	if c.buffer.Len() > maxRecord+maxLink {
		return errTooLong
	}
	line := c.key.seal(bytes.TrimSuffix(c.buffer.Bytes(), []byte("\n")), r.Kind)
	hash := Hash(line)
	if err := out.put(line, hash); err != nil {
		return err
	}
	c.seq, c.prev = r.Seq, hash
	if r.Kind == Checkpoint {
		c.unsigned = time.Time{}
	} else if c.unsigned.IsZero() {
		c.unsigned = time.Now()
	}
	return nil
}
