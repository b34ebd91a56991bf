package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"net/url"
	"strings"
	"testing"
)

// FuzzSearch holds the index to bytes.Index, for any two secrets.
func FuzzSearch(f *testing.F) {
	f.Add("abcabd", "cabdxy", "abcabcabdxy.")
	f.Add("aaaaaa", secret, "aaaaaaaa"+secret+url.QueryEscape(secret))
	f.Add("user:password", "x", strings.Repeat(".", 100)+"password")
	f.Fuzz(func(t *testing.T, one, other, text string) {
		if len(one)+len(other) > 200 {
			t.Skip()
		}
		want := []byte(text)
		for _, pattern := range patternsOf([]string{one, other}) {
			for i := range len(text) {
				if strings.HasPrefix(text[i:], string(pattern)) {
					copy(want[i:], bytes.Repeat([]byte{filler}, len(pattern)))
				}
			}
		}
		set := NewSet(one, other)
		if got := set.String(text); got != string(want) {
			t.Fatalf("got %q, want %q", got, want)
		}
		if encoded := base64.StdEncoding.EncodeToString([]byte(text + one + text)); len(one) >= minPattern && !set.Contains([]byte(encoded)) {
			t.Fatalf("the secret is not found in %s", encoded)
		}
	})
}

// FuzzReader lets at most maxPassed bytes of any match show, however the stream is split.
func FuzzReader(f *testing.F) {
	f.Add("abcabcabd616263616264", uint64(0b100100100))
	f.Add("YWJjYWJk and %61%62%63%61%62%64", ^uint64(0))
	set := shortSet()
	f.Fuzz(func(t *testing.T, text string, cuts uint64) {
		got, err := io.ReadAll(&Reader{From: inPieces(text, cuts), Set: set})
		if err != nil || len(got) != len(text) || set().Contains(got) {
			t.Fatalf("got %q, %v", got, err)
		}
		clean, shown := set().String(text), 0
		for i := range got {
			if shown++; got[i] == clean[i] {
				shown = 0
			} else if got[i] != text[i] || shown > maxPassed {
				t.Fatalf("got %q, want %q", got, clean)
			}
		}
	})
}

// messagesIn is a plain reading of whole frames (RFC 6455 section 5.2). A control frame counts as a message.
func messagesIn(wire []byte) (messages [][]byte) {
	var text []byte
	for len(wire) >= 2 {
		first, length, start, masked := wire[0], uint64(wire[1]&0x7f), 2, wire[1]&0x80 != 0
		padded := append(bytes.Clone(wire[:min(len(wire), 14)]), make([]byte, 14)...)
		switch length {
		case 126:
			length, start = uint64(binary.BigEndian.Uint16(padded[2:])), 4
		case 127:
			length, start = binary.BigEndian.Uint64(padded[2:]), 10
		}
		mask := make([]byte, 4)
		if masked {
			start += copy(mask, padded[start:])
		}
		wire = wire[min(start, len(wire)):]
		payload := bytes.Clone(wire[:min(length, uint64(len(wire)))])
		for i := range payload {
			payload[i] ^= mask[i%4]
		}
		if wire = wire[len(payload):]; first&0x08 != 0 {
			messages = append(messages, payload)
		} else if text = append(text, payload...); first&0x80 != 0 {
			messages, text = append(messages, text), nil
		}
	}
	return append(messages, text)
}

func FuzzFrames(f *testing.F) {
	f.Add(bytes.Join([][]byte{frame(1, "abc", nil), frame(0x89, short, nil), frame(0x80, "abd"+strings.Repeat(".", 130), nil)}, nil), uint64(5), false)
	f.Add(append(frame(2, "abca", []byte("mask")), frame(0x80, "bd", []byte("more"))...), ^uint64(0), true)
	f.Add([]byte("\x81\x7f\xff\xff\xff\xff\xff\xff\xff\xffabcab"), uint64(0), false)
	set := shortSet()
	f.Fuzz(func(t *testing.T, wire []byte, cuts uint64, refuse bool) {
		got, err := io.ReadAll(&Frames{From: inPieces(string(wire), cuts), Set: set, Refuse: refuse})
		for _, message := range messagesIn(got) {
			if set().Contains(message) {
				t.Fatalf("the message %q passed", message)
			}
		}
		for i := range got {
			if got[i] != wire[i] && (refuse || got[i] != filler) {
				t.Fatalf("%q became %q", wire, got)
			}
		}
		whole, wholeErr := io.ReadAll(&Frames{From: bytes.NewReader(wire), Set: set, Refuse: refuse})
		if !errors.Is(err, wholeErr) || err == nil && !bytes.Equal(got, whole) {
			t.Fatalf("got %q, %v, and in one piece %q, %v", got, err, whole, wholeErr)
		}
	})
}

// FuzzCompressed decodes what was let through, as the client would.
func FuzzCompressed(f *testing.F) {
	for i, c := range codecs {
		for _, text := range []string{"nothing to hide", "the secret is " + short} {
			var wire bytes.Buffer
			w := c.pack(&wire)
			_, _ = io.WriteString(w, text[:len(text)-2])
			_ = w.Flush()
			_, _ = io.WriteString(w, text[len(text)-2:])
			_ = w.Close()
			f.Add(uint8(i), wire.Bytes(), uint64(0x0123456789abcdef))
		}
	}
	set := shortSet()
	f.Fuzz(func(t *testing.T, which uint8, wire []byte, cuts uint64) {
		c := codecs[int(which)%len(codecs)]
		scrubbed := Compressed(inPieces(string(wire), cuts), c.coding, set)
		defer scrubbed.Close()
		got, err := io.ReadAll(scrubbed)
		if !bytes.HasPrefix(wire, got) || err == nil && len(got) < len(wire) {
			t.Fatalf("%q became %q, %v", wire, got, err)
		}
		if decoded, err := c.unpack(bytes.NewReader(got)); err == nil {
			if text, _ := io.ReadAll(io.LimitReader(decoded, 1<<20)); set().Contains(text) {
				t.Fatalf("what passed decodes to %.200q", text)
			}
		}
	})
}
