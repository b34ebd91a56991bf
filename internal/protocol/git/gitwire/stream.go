package gitwire

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
)

// This file reads a push from a stream that stays open, as git's does over SSH.

// Flush is the packet with which a client ends a list. Alone, it is a push of nothing.
const Flush = flush

// ReadStream is [ReadPush] for a stream. It also returns the bytes that it has read, which end where the pack starts.
// It takes a signed push too. A push of nothing has no operations.
func ReadStream(stream io.Reader, hold func(n int64) error) (_ Push, read []byte, _ error) {
	var copied bytes.Buffer
	lines := &lineReader{source: &source{from: io.TeeReader(stream, &copied)}}
	lines.decoded = lines.source
	// The copy doubles what is kept.
	lines.hold = func(n int64) error { return hold(2 * n) }
	var h head
	isSigned := false
	err := lines.untilFlush(func(line string) error {
		list, startsCertificate := strings.CutPrefix(line, "push-cert\x00")
		switch {
		case isSigned:
			return errCertificate
		case startsCertificate && len(h.refs) == 0:
			isSigned = true
			return h.readCertificate(lines, list)
		}
		return h.addLine(line)
	})
	if err == nil && len(h.refs) > 0 {
		err = h.readOptions(lines)
	}
	if err != nil {
		return Push{}, nil, err
	}
	h.Commands = h.text.String()
	return h.Push, copied.Bytes(), nil
}

var errCertificate = errors.New("its push certificate is not in the form that git writes")

// readCertificate reads a push certificate, whose commands are those of the push. Git joins its packets and splits
// them again, so each must be one whole line.
func (h *head) readCertificate(lines *lineReader, capabilities string) (err error) {
	h.requested, err = parseCapabilities(capabilities)
	if err != nil {
		return err
	}
	var all []string
	for {
		packet, err := lines.packet()
		if err != nil {
			return err
		}
		line, isWhole := strings.CutSuffix(packet, "\n")
		if !isWhole || strings.ContainsAny(line, "\n\r\x00") {
			return errCertificate
		}
		if line == "push-cert-end" {
			return h.addCertificate(all)
		}
		all = append(all, line)
	}
}

// addCertificate adds the commands among a certificate's lines, which are headers, an empty line, the commands and
// the signature.
func (h *head) addCertificate(lines []string) error {
	blank := slices.Index(lines, "")
	signature := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "-----BEGIN ") })
	if blank < 1 || signature <= blank+1 || lines[0] != "certificate version 0.1" {
		return errCertificate
	}
	// No server may find a command outside the place for them.
	for _, line := range slices.Concat(lines[:blank], lines[signature:]) {
		if strings.IndexByte(line, ' ') >= sha1Length {
			return errCertificate
		}
	}
	for _, command := range lines[blank+1 : signature] {
		if err := h.addCommand(command); err != nil {
			return err
		}
	}
	return nil
}
