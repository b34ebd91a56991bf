package termfilter

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
)

// This file has the allow lists for control strings: OSC, DCS, kitty's graphics and the titles of screen.

const (
	letters        = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	base64Alphabet = letters + digits + "+/="
)

// maxText bounds a title or a link. A terminal that gives up on a long string may show the rest.
const maxText = 8 << 10

// checkString returns the verdict on a control string, which is UTF-8 and free of control characters.
func (f *Filter) checkString(kind byte, body string) verdict {
	switch kind {
	case ']':
		return f.checkOSC(body)
	case 'P':
		return checkDCS(body)
	case '_':
		return checkGraphics(body)
	case 'k':
		return verdictIf(len(body) <= maxText, pass)
	}
	return drop
}

// checkOSC returns the verdict on an operating system command. It drops, among others, the working directory
// (7), notifications (9, 99, 777), fonts (50), iTerm2's commands (1337), and kitty's file transfer (5113) and
// clipboard (5522).
func (f *Filter) checkOSC(body string) verdict {
	name, text, _ := strings.Cut(body, ";")
	command := number(name)
	if command == 52 {
		selection, data, ok := strings.Cut(text, ";")
		isWrite := ok && consistsOf(selection, "cpqs01234567") && consistsOf(data, base64Alphabet)
		return verdictIf(f.AllowClipboard && isWrite, pass)
	}
	if name == "" || len(body) > maxText {
		return drop
	}
	switch {
	case command == 0 || command == 1 || command == 2:
		return f.checkTitle(command, text)
	case command == 4 || command == 5:
		return f.checkPalette(command, strings.Split(text, ";"))
	case 10 <= command && command <= 19:
		return f.checkColours(command, strings.Split(text, ";"))
	case command == 104 || command == 105 || (110 <= command && command <= 119):
		if !consistsOf(text, digits+";") {
			return drop
		}
		f.modes.resetColours(command, text)
		return pass
	case command == 8:
		return f.checkLink(text)
	case command == 9:
		progress, ok := strings.CutPrefix(text, "4;")
		if !ok || !consistsOf(progress, digits+";") {
			return drop
		}
		state, _, _ := strings.Cut(progress, ";")
		f.modes.update("progress", number(state) != 0, change{undo: osc + "9;4;0" + terminator})
		return pass
	case command == 66: // text of another size
		return pass
	case command == 133: // marks around a prompt, but not the command line that a terminal can run again
		return verdictIf(text != "" && isOneOf(text[0], "ABCD") && consistsOf(text[1:], digits+";"), pass)
	}
	return drop
}

// checkTitle passes a title, and remembers it if it is the window's.
func (f *Filter) checkTitle(command int, text string) verdict {
	const iconOnly = 1
	if text == "?" {
		return drop // A question mark asks some terminals for the title.
	}
	if command != iconOnly {
		f.title = osc + "2;" + text + terminator
	}
	return pass
}

// checkLink passes a hyperlink (OSC 8) to an HTTP or HTTPS URL, and the sequence that ends a link.
func (f *Filter) checkLink(text string) verdict {
	_, target, ok := strings.Cut(text, ";")
	scheme, _, _ := strings.Cut(target, "://")
	isWeb := scheme != target && consistsOf(scheme, letters) &&
		(strings.EqualFold(scheme, "http") || strings.EqualFold(scheme, "https"))
	if !ok || (target != "" && !isWeb) {
		return drop
	}
	f.modes.update("link", isWeb, change{
		redo:      osc + "8;" + text + terminator,
		undo:      osc + "8;;" + terminator,
		hidesText: true,
	})
	return pass
}

// A colour is one entry of a sequence that sets or reports colours.
type colour struct {
	command int
	index   string // ";N" in a palette, and otherwise empty
	value   string
}

// checkPalette handles pairs of an index in the palette and a colour.
func (f *Filter) checkPalette(command int, fields []string) verdict {
	const paletteSize = 512 // with xterm's special colours
	var colours []colour
	for pair := range slices.Chunk(fields, 2) {
		index := number(pair[0])
		if len(pair) != 2 || index < 0 || index >= paletteSize {
			return drop
		}
		colours = append(colours, colour{command, ";" + strconv.Itoa(index), pair[1]})
	}
	return f.applyColours(colours)
}

// checkColours handles the values for the foreground, the background and so on. Each value is for the next
// command number.
func (f *Filter) checkColours(command int, values []string) verdict {
	const lastCommand = 19
	if command+len(values)-1 > lastCommand {
		return drop
	}
	var colours []colour
	for i, value := range values {
		colours = append(colours, colour{command: command + i, value: value})
	}
	return f.applyColours(colours)
}

// applyColours returns the verdict on a list of colours, and records those that it sets. A question mark asks
// for a colour.
func (f *Filter) applyColours(colours []colour) verdict {
	const maxValue = 64
	v := pass
	for _, c := range colours {
		if c.value == "?" {
			v = query
		} else if len(c.value) > maxValue || !consistsOf(c.value, letters+digits+"#:/. ") {
			return drop
		}
	}
	for _, c := range colours {
		if c.value != "?" {
			reset := strconv.Itoa(100+c.command) + c.index
			f.modes.set(osc+reset, change{
				redo:      osc + strconv.Itoa(c.command) + c.index + ";" + c.value + terminator,
				undo:      osc + reset + terminator,
				hidesText: true,
			})
		}
	}
	return v
}

// checkDCS passes sixel images and two queries. Terminals repeat the subject of these in their reply,
// so it has to be a known one. Among the rest are passthrough for tmux and screen, tmux's control mode,
// kitty's remote control, and the definitions of keys and macros.
func checkDCS(body string) verdict {
	if setting, ok := strings.CutPrefix(body, "$q"); ok {
		known := []string{"m", "r", "s", "t", " q", `"q`, `"p`, "$|", "*|", "*x", ">4m"}
		return verdictIf(slices.Contains(known, setting), query)
	}
	if names, ok := strings.CutPrefix(body, "+q"); ok {
		for name := range strings.SplitSeq(names, ";") {
			decoded, err := hex.DecodeString(name)
			if err != nil || !isCapability(string(decoded)) {
				return drop
			}
		}
		return verdictIf(len(names) <= maxSequence, query)
	}
	image, isSixel := strings.CutPrefix(strings.TrimLeft(body, digits+";"), "q")
	return verdictIf(isSixel && !strings.ContainsFunc(image, func(r rune) bool { return r > del }), pass)
}

// isCapability reports whether name is termcap's for a key, or a capability that editors and shells ask for.
func isCapability(name string) bool {
	if len(name) == 2 && isOneOf(name[0], "kKF#%&*@") && isOneOf(name[1], letters+digits+";") {
		return true
	}
	return slices.Contains([]string{
		"TN", "name", "Co", "colors", "RGB", "Tc", "setrgbf", "setrgbb", "setaf", "setab", "Smulx", "Setulc",
		"Su", "Ss", "Se", "Cs", "Cr", "Ms", "Sync", "sitm", "ritm", "smxx", "rmxx", "smcup", "rmcup",
		"indn", "hpa", "bce", "kbs", "query-os-name",
	}, name)
}

// checkGraphics passes kitty's images if their data is in the sequence. The other media would have the
// terminal read, and even delete, a file or shared memory outside the sandbox.
func checkGraphics(body string) verdict {
	command, ok := strings.CutPrefix(body, "G")
	options, data, _ := strings.Cut(command, ";")
	if !ok || !consistsOf(data, base64Alphabet) {
		return drop
	}
	hasID := false
	isQuiet := false
	for option := range strings.SplitSeq(options, ",") {
		key, value, _ := strings.Cut(option, "=")
		isLetter := len(value) == 1 && isOneOf(value[0], letters)
		if len(key) != 1 || !isOneOf(key[0], letters) || (!isLetter && !consistsOf(value, digits+"-")) {
			return drop
		}
		switch key {
		case "t":
			if value != "d" {
				return drop
			}
		case "i", "I":
			hasID = true
		case "q":
			isQuiet = value == "2"
		}
	}
	if hasID && !isQuiet {
		return query
	}
	return pass
}
