package termfilter

import (
	"slices"
	"strconv"
	"strings"
)

// This file has the allow lists for escape sequences and CSI sequences.

const digits = "0123456789"

// maxParameters is as many as every terminal reads. Some ignore the rest, and some the whole sequence.
const maxParameters = 16

func isOneOf(b byte, set string) bool { return strings.IndexByte(set, b) >= 0 }

func consistsOf(text, set string) bool { return strings.Trim(text, set) == "" }

// number parses a parameter. An empty one is 0. One that could overflow in a terminal is -1, like any other
// text.
func number(text string) int {
	if text == "" {
		return 0
	}
	n, err := strconv.ParseUint(text, 10, 15)
	if err != nil {
		return -1
	}
	return int(n)
}

// verdictIf returns v if the condition holds, and otherwise drop.
func verdictIf(condition bool, v verdict) verdict {
	if condition {
		return v
	}
	return drop
}

// checkEscape returns the verdict on what follows ESC, and records its effect. Among the sequences that it
// drops are the switches to 8-bit controls and away from UTF-8, after which the terminal would parse
// differently from the filter.
func (f *Filter) checkEscape(sequence string) verdict {
	m := &f.modes
	switch sequence {
	case "D", "E", "M", "6", "9", "g", "#3", "#4", "#5", "#6", "#8", "%G":
	case "7":
		m.saveCursor()
	case "8":
		m.restoreCursor()
	case "c":
		m.fullReset()
	case "H":
		m.set("tabs", change{undo: resetTabs})
	case "=":
		m.set("keypad", change{redo: "\x1b=", undo: "\x1b>"})
	case ">":
		m.clear("keypad")
	case "n", "o":
		m.style.shift = "\x1b" + sequence
	default:
		slot := strings.IndexByte(charsetSlots, sequence[0])
		if slot < 0 || len(sequence) != 2 {
			return drop
		}
		m.style.charsets[slot] = sequence[1]
		if sequence[1] == 'B' {
			m.style.charsets[slot] = 0
		}
	}
	return pass
}

// endCSI passes or drops a complete CSI sequence. The body lies between the introducer and the final
// character.
func (f *Filter) endCSI(body string, final byte) {
	rest := strings.TrimLeft(body, "<=>?")
	prefix := body[:len(body)-len(rest)]
	intermediates := strings.TrimLeft(rest, digits+";:")
	text := rest[:len(rest)-len(intermediates)]
	if !consistsOf(intermediates, " !\"$'*") {
		return
	}
	name := prefix + intermediates + string(rune(final))
	parameters := strings.Split(text, ";")
	sequence := csi + body + string(rune(final))
	switch {
	case name == "m":
		f.modes.setAttributes(parameters)
		f.emit(pass, sequence)
	case strings.Contains(text, ":") || len(parameters) > maxParameters:
		// Terminals disagree about these, so they are dropped.
	case name == "h" || name == "l" || name == "?h" || name == "?l" || name == "?s" || name == "?r":
		f.switchModes(prefix, parameters, final)
	case name == "n" && len(parameters) == 1 && number(text) == 5:
		isSent := f.emit(query, sequence)
		if isSent {
			f.statusQueries++
		}
	default:
		f.emit(f.checkCSI(name, parameters, sequence), sequence)
	}
}

// switchModes passes those of a list of modes that are known.
func (f *Filter) switchModes(prefix string, parameters []string, final byte) {
	var known []string
	for _, parameter := range parameters {
		name := prefix + strconv.Itoa(number(parameter))
		kind := kindOfMode(name)
		if kind == unknownMode {
			continue
		}
		if kind == reportingMode && final == 'h' && !f.expectReply() {
			continue
		}
		known = append(known, parameter)
		f.modes.switchMode(name, final)
	}
	f.emit(verdictIf(len(known) > 0, pass), csi, prefix, strings.Join(known, ";"), string(rune(final)))
}

// checkCSI returns the verdict on a CSI sequence, and records its effect. The name is all of it but the
// introducer and the parameters. Among those that it drops are printing (i), checksums of the screen (*y) and
// the Linux console's own commands (]).
func (f *Filter) checkCSI(name string, parameters []string, sequence string) verdict {
	m := &f.modes
	first := number(parameters[0])
	isSingle := len(parameters) == 1
	switch name {
	case "A", "B", "C", "D", "E", "F", "G", "H", "I", "Z", "`", "a", "d", "e", "f", "j", "k":
		f.isMidLine = true // These move the cursor.
	case "@", "J", "K", "L", "M", "P", "S", "T", "X", "b", "?J", "?K", " @", " A", "'}", "'~",
		"$r", "$t", "$v", "$x", "$z", "${", "*x", "!p":
		// These edit the screen, but for the last, which is a soft reset.
	case "s":
		m.saveCursor()
	case "u":
		m.restoreCursor()
	case "g":
		m.set("tabs", change{undo: resetTabs})
	case "r":
		isWhole := (first == 0 || first == 1) && (isSingle || number(parameters[1]) == 0)
		// Setting the region moves the cursor.
		m.update("region", !isWhole, change{redo: "\x1b7" + sequence + "\x1b8", undo: "\x1b7" + csi + "r\x1b8"})
	case " q":
		m.update("cursor style", first != 0, change{redo: sequence, undo: csi + "0 q"})
	case "?c":
		m.update("console cursor", first != 0, change{redo: sequence, undo: csi + "?0c"})
	case ">m", ">n":
		return f.checkKeyModifiers(name, parameters, sequence)
	case ">u", "<u", "=u":
		f.expectsInput = true // The release of a key may be under way when the program ends.
		m.keyboard().apply(name[0], first, sequence)
	case "c", ">c", "=c", ">q", "?u", "?m", "$p", "?$p":
		return verdictIf(isSingle, query)
	case "n", "?n":
		const cursorPosition, colourScheme = 6, 996
		return verdictIf(isSingle && (first == cursorPosition || first == colourScheme), query)
	case "?S":
		const read, readMaximum = "1", "4"
		return verdictIf(!isSingle && (parameters[1] == read || parameters[1] == readMaximum), query)
	case "t":
		return checkWindow(first, len(parameters))
	default:
		return drop
	}
	return pass
}

// checkKeyModifiers handles xterm's options for how keys with modifiers are sent.
func (f *Filter) checkKeyModifiers(name string, parameters []string, sequence string) verdict {
	const lastResource, otherKeys = 7, 4
	resource := number(parameters[0])
	if resource < 0 || resource > lastResource {
		return drop
	}
	isDefault := name == ">m" && (len(parameters) == 1 || parameters[1] == "")
	if resource == otherKeys && len(parameters) == 2 && parameters[1] == "0" {
		isDefault = true
	}
	undo := csi + ">" + strconv.Itoa(resource) + "m"
	f.modes.update(undo, !isDefault, change{redo: sequence, undo: undo})
	return pass
}

// checkWindow passes reports of sizes, and the stack of titles. The other operations move or resize the
// window, or report a title, which the program may have chosen.
func checkWindow(operation, parameters int) verdict {
	const pushTitle, popTitle = 22, 23
	if slices.Contains([]int{14, 15, 16, 18, 19}, operation) {
		return verdictIf(parameters <= 2, query)
	}
	// Some terminals read a longer list as several operations.
	return verdictIf((operation == pushTitle || operation == popTitle) && parameters <= 3, pass)
}
