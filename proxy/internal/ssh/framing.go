package ssh

import (
	"encoding/binary"
	"errors"
	"io"
	"strconv"
)

// A search for secrets holds back the end of a stream that might begin one, such as a ref with "github" in its name
// beside a token that starts so. Git and sftp would then wait forever for an answer. No secret spans two of their
// packets, so the search starts anew wherever a read ends with a packet.

// headerSize is the size of a packet's length, in git and in sftp.
const headerSize = 4

// A framing returns the size of the payload that follows a header. It reports false if that is no header.
type framing func(header []byte) (size int64, ok bool)

func gitFraming(header []byte) (int64, bool) {
	length, err := strconv.ParseUint(string(header), 16, 16)
	return max(0, int64(length)-headerSize), err == nil
}

func sftpFraming(header []byte) (int64, bool) { return int64(binary.BigEndian.Uint32(header)), true }

// framing returns that of the command's input and output, or nil if it is not known.
func (c command) framing() framing {
	switch {
	case c.gitProgram != "":
		return gitFraming
	case c.request == "subsystem" && c.text == "sftp":
		return sftpFraming
	}
	return nil
}

// search returns from as it passes a filter, which then holds back nothing of a whole packet. f may be nil.
func (f framing) search(from io.Reader, filter func(io.Reader) io.Reader) io.Reader {
	packets := &packetReader{from: from, framing: f}
	return &restartingReader{packets: packets, filter: filter, filtered: filter(packets)}
}

// A packetReader returns io.EOF with each read that ends with a packet, and can be read again after that.
type packetReader struct {
	from io.Reader
	// framing becomes nil where the stream stops being packets, as at git's pack.
	framing framing
	header  []byte
	// left is how much of the current packet's payload is still to come.
	left     int64
	hasEnded bool
}

func (r *packetReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.hasEnded = err != nil
	r.advance(p[:n])
	if err == nil && n > 0 && r.framing != nil && r.left == 0 && len(r.header) == 0 {
		err = io.EOF
	}
	return n, err
}

func (r *packetReader) advance(data []byte) {
	for len(data) > 0 && r.framing != nil {
		if r.left > 0 {
			skipped := min(r.left, int64(len(data)))
			r.left -= skipped
			data = data[skipped:]
			continue
		}
		r.header = append(r.header, data[0])
		data = data[1:]
		if len(r.header) < headerSize {
			continue
		}
		size, ok := r.framing(r.header)
		r.left = size
		r.header = r.header[:0]
		if !ok {
			r.framing = nil
		}
	}
}

// A restartingReader filters each part of a packetReader's stream by itself.
type restartingReader struct {
	packets  *packetReader
	filter   func(io.Reader) io.Reader
	filtered io.Reader
}

func (r *restartingReader) Read(p []byte) (int, error) {
	for {
		n, err := r.filtered.Read(p)
		if !errors.Is(err, io.EOF) || r.packets.hasEnded {
			return n, err
		}
		r.filtered = r.filter(r.packets)
		if n > 0 {
			return n, nil
		}
	}
}
