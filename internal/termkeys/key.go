// Package termkeys splits a terminal's input into keys, replies and pastes. It recognises a key in each encoding
// that a program can switch on: plain bytes, xterm's modifyOtherKeys, kitty's protocol and Windows Terminal's
// win32-input-mode.
package termkeys

import (
	"errors"
	"strconv"
	"strings"
)

// A Key is the ASCII character that a key sends when no mode is on, or one of the constants. Zero is no key.
type Key rune

// These keys send a control character.
const (
	CtrlC  Key = 0x03
	Tab    Key = '\t'
	Enter  Key = '\r'
	CtrlZ  Key = 0x1a
	Escape Key = 0x1b
)

// These keys have no character.
const (
	Up Key = -1 - iota
	Down
	Left
	Right
	PageUp
	PageDown
)

// controlMask turns a character into the one that its key sends with Ctrl.
const controlMask = 0x1f

// ParseHotkey reads a name such as "ctrl-]". It refuses the keys that no program can spare, and those that
// a terminal sends for another key or in its replies.
func ParseHotkey(name string) (Key, error) {
	const usable = `abefknopqrstuvwxy\]^_`
	character, isControl := strings.CutPrefix(strings.ToLower(name), "ctrl-")
	if !isControl || len(character) != 1 || !strings.Contains(usable, character) {
		return 0, errors.New("write ctrl- and one of " + usable)
	}
	return Key(character[0] & controlMask), nil
}

// ControlName returns the name of a key from [ParseHotkey], such as "Ctrl-]".
func (k Key) ControlName() string { return "Ctrl-" + string(rune(k|'@')) }

// The modifiers of xterm and kitty are these bits, plus one.
const (
	shift    = 1
	control  = 4
	capsLock = 64
	numLock  = 128
)

// keyOfCSI returns the key whose press a CSI sequence reports. A release or a repeat is no key.
func keyOfCSI(parameters string, final byte) Key {
	fields := strings.Split(parameters, ";")
	if final == '_' {
		return keyOfWin32(fields)
	}
	const press, repeat, otherKeys = 1, 2, 27
	event := number(fields, 1, 1)
	modifiers := max(number(fields, 1, 0)-1, 0) &^ (capsLock | numLock)
	code := number(fields, 0, 0)
	switch {
	case event > repeat || (final == 'u' && event > press):
		return 0
	case final == 'u':
		return keyOfKitty(fields, modifiers)
	case final == '~' && code == otherKeys:
		return keyOfCode(number(fields, 2, 0), modifiers)
	case final == '~' && code == 5:
		return PageUp
	case final == '~' && code == 6:
		return PageDown
	}
	return arrowOf(final)
}

// keyOfKitty reads a key's code, which may be followed by its code with Shift and its code in the US layout.
func keyOfKitty(fields []string, modifiers int) Key {
	code := number(fields, 0, 0)
	shifted := number(fields, 0, 1)
	switch {
	case code > '~':
		code = number(fields, 0, 2)
	case shifted != 0:
		code = shifted
	}
	return keyOfCode(code, modifiers)
}

// keyOfCode returns what the key with a character's code sends when no mode is on.
func keyOfCode(code, modifiers int) Key {
	withControl := modifiers&^shift == control
	switch {
	case code > '~':
		return 0
	case modifiers == 0:
		return Key(code)
	case modifiers == control && 'a' <= code && code <= 'z':
		return Key(code & controlMask)
	case withControl && '\\' <= code && code <= '_':
		return Key(code & controlMask)
	case withControl && '4' <= code && code <= '7':
		// Terminals send the same for these as for \, ], ^ and _, which many layouts have no key for.
		return Key(code - '4' + '\\'&controlMask)
	}
	return 0
}

// keyOfWin32 reads the fields of a Windows key event, which has the character that the key sends.
func keyOfWin32(fields []string) Key {
	character := number(fields, 2, 0)
	isDown := number(fields, 3, 0) == 1
	if !isDown || character > '~' {
		return 0
	}
	return Key(character)
}

func arrowOf(final byte) Key {
	switch final {
	case 'A':
		return Up
	case 'B':
		return Down
	case 'C':
		return Right
	case 'D':
		return Left
	}
	return 0
}

// number returns one of the parts, separated by colons, of a field. It is 0 if that is missing or no number.
func number(fields []string, field, part int) int {
	if field >= len(fields) {
		return 0
	}
	parts := strings.Split(fields[field], ":")
	if part >= len(parts) {
		return 0
	}
	n, err := strconv.ParseUint(parts[part], 10, 31)
	if err != nil {
		return 0
	}
	return int(n)
}
