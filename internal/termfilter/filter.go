// Package termfilter stands between an untrusted program and the user's terminal. It passes text and
// the control sequences that stay on the screen, drops all others, and remembers which modes the
// program has changed so that they can be reset.
//
// Terminals disagree about malformed sequences, so the filter never forwards one. It holds a sequence
// until it is complete, checks it against a list, and writes it in one piece, in 7-bit form and without
// embedded control characters. The terminal is therefore never left in the middle of a sequence. The
// parsers of terminal emulators are of no use here: they give a sequence's meaning, and not what is safe
// to send to another parser.
//
// The terminal is assumed to read UTF-8. The names of sequences are those of ECMA-48: a CSI sequence starts
// with ESC [ and has numeric parameters, and a control string, such as OSC or DCS, carries text up to a
// terminator.
package termfilter

import "unicode/utf8"

// The control characters that have a meaning to the filter.
const (
	enquiry    = 0x05
	bell       = 0x07
	shiftOut   = 0x0e
	shiftIn    = 0x0f
	cancel     = 0x18
	substitute = 0x1a
	escape     = 0x1b
	del        = 0x7f
	firstC1    = 0x80
	c1End      = 0x9c // the string terminator
	lastC1     = 0x9f
)

const (
	csi        = "\x1b["
	osc        = "\x1b]"
	terminator = "\x1b\\"
)

// Longer sequences are dropped. A string can hold a whole image.
const (
	maxSequence = 256
	maxString   = 8 << 20
)

type parserState int

const (
	inText parserState = iota
	inEscape
	inCSI
	inString
	inStringEscape // after an ESC in a string
)

// A verdict says what happens to a complete sequence.
type verdict int

const (
	drop verdict = iota
	pass
	query // passes if the reply can be delivered
)

// A Filter takes the output of one program. Its zero value is ready to use, by one goroutine at a time.
type Filter struct {
	// AllowClipboard lets the program write the clipboard. It can never read it.
	AllowClipboard bool
	// CanReply, if set, is called for each query, and for each mode in which the terminal sends reports.
	// If it reports false these are dropped, since the reply would be typed into some other program.
	CanReply func() bool

	out     []byte
	partial []byte // the start of a UTF-8 character
	state   parserState
	kind    byte   // the character after ESC that began the string
	body    []byte // of the sequence so far, without its introducer
	invalid bool   // the sequence will be dropped at its end

	modes modes
	// expectsInput says that the terminal may have sent input on the program's behalf.
	expectsInput bool
	// statusQueries counts the program's own status queries since the last barrier.
	statusQueries int
	// isMidLine says that there has been text, or a move of the cursor, since the last line feed.
	isMidLine bool
	// title is the sequence with which the program last set the title, while the gateway has borrowed that.
	title           string
	isTitleBorrowed bool
}

// Append appends to out what the terminal may see of the program's next output.
func (f *Filter) Append(out, data []byte) []byte {
	f.out = out
	if len(f.partial) > 0 {
		data = append(f.partial, data...)
		f.partial = nil
	}
	for len(data) > 0 {
		data = data[f.consume(data):]
	}
	out = f.out
	f.out = nil
	return out
}

// Flush appends what is held of an unfinished character, and forgets an unfinished sequence.
// It is for the end of the output.
func (f *Filter) Flush(out []byte) []byte {
	if f.state == inText {
		for _, b := range f.partial {
			out = appendText(out, rune(b), []byte{b})
		}
	}
	f.partial = nil
	f.begin(inText)
	return out
}

// consume handles the start of data, and returns how many bytes that was.
func (f *Filter) consume(data []byte) int {
	if f.state == inText {
		n := 0
		for n < len(data) && isPrintable(rune(data[n])) {
			n++
		}
		if n > 0 {
			f.out = append(f.out, data[:n]...)
			f.isMidLine = true
			return n
		}
	}
	if !utf8.FullRune(data) {
		f.partial = append([]byte(nil), data...)
		return len(data)
	}
	r, size := utf8.DecodeRune(data)
	if size == 1 {
		r = rune(data[0]) // A byte that is not UTF-8 may still be a C1 control.
	}
	f.step(r, data[:size])
	return size
}

func isPrintable(r rune) bool { return ' ' <= r && r < del }

func isC1(r rune) bool { return firstC1 <= r && r <= lastC1 }

// appendText replaces C1 controls, which some terminals take for the start of a sequence and some do not.
func appendText(out []byte, r rune, encoded []byte) []byte {
	if isC1(r) {
		return utf8.AppendRune(out, utf8.RuneError)
	}
	return append(out, encoded...)
}

// begin enters a state and forgets the sequence so far. It releases a buffer that an image has made large.
func (f *Filter) begin(state parserState) {
	f.state = state
	f.invalid = false
	f.body = f.body[:0]
	if cap(f.body) > 64<<10 {
		f.body = nil
	}
}

// collect adds to the sequence so far, and marks it invalid if it grows past limit.
func (f *Filter) collect(encoded []byte, limit int) {
	if len(f.body)+len(encoded) > limit {
		f.invalid = true
	}
	if !f.invalid {
		f.body = append(f.body, encoded...)
	}
}

// step handles one character, or one byte that is not UTF-8.
func (f *Filter) step(r rune, encoded []byte) {
	if f.state == inStringEscape {
		if r == '\\' {
			f.endString(terminator)
			return
		}
		f.begin(inEscape)
	}
	switch {
	case r == cancel || r == substitute:
		// Neither shows anything, and CAN is how ZMODEM has a terminal start a file transfer.
		f.begin(inText)
	case f.state == inString:
		f.stepString(r, encoded)
	case r == escape:
		f.begin(inEscape)
	case r < ' ':
		f.control(byte(r))
	case f.state == inText || r > del:
		f.begin(inText)
		f.out = appendText(f.out, r, encoded)
		f.isMidLine = true
	case r == del:
		// Terminals ignore it within a sequence.
	case f.state == inEscape:
		f.stepEscape(byte(r))
	case r < '@':
		f.collect(encoded, maxSequence)
	default:
		if !f.invalid {
			f.endCSI(string(f.body), byte(r))
		}
		f.begin(inText)
	}
}

// control passes a C0 control. One that interrupts a sequence takes effect ahead of it, as in a terminal.
func (f *Filter) control(b byte) {
	switch b {
	case enquiry:
		return // The terminal would type its answerback message.
	case '\n':
		f.isMidLine = false
	case shiftOut:
		f.modes.style.shift = string(rune(shiftOut))
	case shiftIn:
		f.modes.style.shift = ""
	}
	f.out = append(f.out, b)
}

// stepEscape handles one byte of a sequence that has begun with ESC and is no CSI or string yet.
func (f *Filter) stepEscape(b byte) {
	isFirst := len(f.body) == 0
	switch {
	case b < '0':
		f.collect([]byte{b}, maxSequence)
	case isFirst && b == '[':
		f.begin(inCSI)
	case isFirst && isOneOf(b, "]PX^_k"): // ESC k starts a title in screen and tmux.
		f.begin(inString)
		f.kind = b
	default:
		sequence := string(f.body) + string(rune(b))
		if !f.invalid {
			f.emit(f.checkEscape(sequence), "\x1b", sequence)
		}
		f.begin(inText)
	}
}

// stepString handles one character of a control string.
func (f *Filter) stepString(r rune, encoded []byte) {
	switch {
	case r == escape:
		f.state = inStringEscape
	case r == bell && f.kind == ']':
		f.endString("\a")
	case r == c1End:
		f.endString(terminator)
	case r < ' ' || r == del:
		// Control characters are left out of the string.
	case isC1(r) || !utf8.Valid(encoded):
		f.invalid = true
	default:
		f.collect(encoded, maxString)
		if f.kind == ']' && isConsolePalette(f.body) {
			f.begin(inText)
		}
	}
}

// isConsolePalette recognises the two commands of the Linux console that have no terminator.
func isConsolePalette(body []byte) bool {
	return string(body) == "R" || (len(body) == len("Pnrrggbb") && body[0] == 'P')
}

// endString passes or drops a complete control string. The terminator end is written after it.
func (f *Filter) endString(end string) {
	if !f.invalid {
		body := string(f.body)
		f.emit(f.checkString(f.kind, body), "\x1b", string(rune(f.kind)), body, end)
	}
	f.begin(inText)
}

// expectReply reports whether the program may have the terminal send input, and notes that it will.
func (f *Filter) expectReply() bool {
	if f.CanReply != nil && !f.CanReply() {
		return false
	}
	f.expectsInput = true
	return true
}

// emit writes a sequence if its verdict allows, and reports whether it did.
func (f *Filter) emit(v verdict, parts ...string) bool {
	if v == drop {
		return false
	}
	if v == query && !f.expectReply() {
		return false
	}
	for _, part := range parts {
		f.out = append(f.out, part...)
	}
	return true
}
