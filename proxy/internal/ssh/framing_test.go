package ssh

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// searchedParts returns the parts that a filter gets of a stream which arrives byte by byte, and what comes out.
func searchedParts(f framing, stream string) (parts []string, out string) {
	filter := func(from io.Reader) io.Reader {
		part := must(io.ReadAll(from))
		parts = append(parts, string(part))
		return bytes.NewReader(part)
	}
	out = string(must(io.ReadAll(f.search(iotest.OneByteReader(strings.NewReader(stream)), filter))))
	return parts, out
}

func TestASearchEndsOnlyWithAPacket(t *testing.T) {
	for _, c := range []struct {
		framing framing
		parts   []string
	}{
		{gitFraming, []string{"000aab0000", "0001", "0000", "PACK0000rest"}},
		{sftpFraming, []string{"\x00\x00\x00\x02ab", "\x00\x00\x00\x09cut"}},
		{nil, []string{"0000rest"}},
	} {
		if got, _ := searchedParts(c.framing, strings.Join(c.parts, "")); !slices.Equal(got, c.parts) {
			t.Errorf("the parts are %q, want %q", got, c.parts)
		}
	}
}

func FuzzFraming(f *testing.F) {
	f.Add("0006ab0000PACK")
	f.Add("\x00\x00\x00\x01a\xff\xff\xff\xff")
	f.Fuzz(func(t *testing.T, stream string) {
		for _, f := range []framing{gitFraming, sftpFraming} {
			if _, out := searchedParts(f, stream); out != stream {
				t.Errorf("%q comes out as %q", stream, out)
			}
		}
	})
}
