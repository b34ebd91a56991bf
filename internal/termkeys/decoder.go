package termkeys

import (
	"strings"
	"time"
	"unicode"
)

// A Kind says where a piece of input comes from.
type Kind int

// These are the kinds of input.
const (
	// Other is a report of the mouse or the focus, the release of a key, or a key that has no [Key].
	Other Kind = iota
	// Press is a key that the user has pressed, as far as the terminal tells.
	Press
	// Reply is what the terminal answers to a query.
	Reply
	// Paste is a bracketed paste, or a part of one.
	Paste
)

// An Event is a piece of input. The bytes of all events together are the input, unchanged.
type Event struct {
	Kind  Kind
	Key   Key // of a Press
	Bytes []byte
}

const (
	bell       = 0x07
	escape     = 0x1b
	pasteStart = "200"
	pasteEnd   = "\x1b[201~"
	// mouseSize is the length of a mouse report in the oldest encoding, after its CSI M. Those bytes can have
	// any value.
	mouseSize = 3
	// maxParameters bounds the bytes of a CSI sequence that are kept.
	maxParameters = 128
	// staleTime is the silence after which an unfinished sequence or paste is forgotten. It may have been keys
	// that only look like the start of one.
	staleTime = 2 * time.Second
)

type state int

const (
	inText state = iota
	inEscape
	inCSI
	inSS3
	inMouse
	inString
	inStringEscape // after an ESC in a string
	inPaste
)

// A Decoder takes the input of one terminal. Its zero value is ready to use.
type Decoder struct {
	state      state
	parameters []byte // of a CSI sequence
	// matched counts the bytes so far of a mouse report, or of the end of a paste.
	matched   int
	held      []byte // input that is in no event yet
	events    []Event
	lastInput time.Time
}

// Decode returns the events in the next piece of input. It holds back the start of a sequence that may be a key.
func (d *Decoder) Decode(input []byte, now time.Time) []Event {
	if now.Sub(d.lastInput) > staleTime {
		d.end(Other)
	}
	d.lastInput = now
	for _, b := range input {
		d.step(b)
	}
	switch d.state {
	case inPaste:
		d.emit(Paste, 0)
	case inString:
		d.emit(Reply, 0)
	}
	return d.takeEvents()
}

// IsHolding reports whether there is input for [Decoder.Flush].
func (d *Decoder) IsHolding() bool { return len(d.held) > 0 }

// Flush returns what is held back, for when no more input has followed it. The rest of a sequence that comes
// later is still not taken for keys.
func (d *Decoder) Flush() []Event {
	if d.state == inEscape {
		d.emit(Press, Escape)
	} else {
		d.emit(Other, 0)
	}
	return d.takeEvents()
}

func (d *Decoder) takeEvents() []Event {
	events := d.events
	d.events = nil
	return events
}

// emit makes an event of what is held, if anything is.
func (d *Decoder) emit(kind Kind, key Key) {
	if len(d.held) > 0 {
		d.events = append(d.events, Event{Kind: kind, Key: key, Bytes: d.held})
		d.held = nil
	}
}

// end ends a sequence that is no key.
func (d *Decoder) end(kind Kind) {
	d.emit(kind, 0)
	d.state = inText
}

// endKey ends a sequence that reports key, which may be zero.
func (d *Decoder) endKey(key Key) {
	if key != 0 {
		d.emit(Press, key)
	}
	d.end(Other)
}

// step handles one byte.
func (d *Decoder) step(b byte) {
	if d.isInterruptedBy(b) {
		d.end(Other)
	}
	d.held = append(d.held, b)
	switch d.state {
	case inText:
		d.stepText(b)
	case inEscape:
		d.stepEscape(b)
	case inCSI:
		d.stepCSI(b)
	case inSS3:
		d.endKey(arrowOf(b))
	case inMouse:
		d.matched++
		if d.matched == mouseSize {
			d.end(Other)
		}
	case inString:
		switch b {
		case bell:
			d.end(Reply)
		case escape:
			d.held = d.held[:len(d.held)-1]
			d.emit(Reply, 0)
			d.held = append(d.held, escape)
			d.state = inStringEscape
		}
	case inStringEscape:
		if b == '\\' {
			d.end(Reply)
		} else {
			d.stepEscape(b)
		}
	case inPaste:
		d.stepPaste(b)
	}
}

// isInterruptedBy reports whether b cannot be part of the sequence so far. No reply holds a control character, so
// one is a key even after Alt-[ or Alt-], which look like the start of a sequence.
func (d *Decoder) isInterruptedBy(b byte) bool {
	switch d.state {
	case inText, inMouse, inPaste:
		return false
	case inString:
		return b < ' ' && b != bell && b != escape
	}
	return b < ' '
}

func (d *Decoder) stepText(b byte) {
	switch {
	case b == escape:
		d.state = inEscape
	case b > unicode.MaxASCII:
		d.end(Other)
	default:
		d.endKey(Key(b))
	}
}

func (d *Decoder) stepEscape(b byte) {
	switch b {
	case '[':
		d.state = inCSI
		d.parameters = d.parameters[:0]
	case 'O':
		d.state = inSS3
	case ']', 'P', '_', '^', 'X':
		d.state = inString
	default:
		// If the ESC has been flushed, it was a key of its own.
		if len(d.held) == 1 {
			d.stepText(b)
		} else {
			d.end(Other)
		}
	}
}

func (d *Decoder) stepCSI(b byte) {
	if b < '@' {
		if len(d.parameters) < maxParameters {
			d.parameters = append(d.parameters, b)
		} else {
			d.emit(Other, 0)
		}
		return
	}
	parameters := string(d.parameters)
	d.matched = 0
	switch {
	case b == 'M' && parameters == "":
		d.state = inMouse
	case b == '~' && parameters == pasteStart:
		d.state = inPaste
	case strings.ContainsAny(parameters, "?>=") || strings.IndexByte("Rnty", b) >= 0:
		d.end(Reply)
	case strings.Trim(parameters, "0123456789;:") != "" || len(parameters) == maxParameters:
		d.end(Other)
	default:
		d.endKey(keyOfCSI(parameters, b))
	}
}

func (d *Decoder) stepPaste(b byte) {
	if b != pasteEnd[d.matched] {
		d.matched = 0
	}
	if b == pasteEnd[d.matched] {
		d.matched++
	}
	if d.matched == len(pasteEnd) {
		d.end(Paste)
	}
}
