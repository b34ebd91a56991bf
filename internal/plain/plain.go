// Package plain makes text from a sandbox safe to show: in a terminal, a log or
// a command that a person may paste.
package plain

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text percent-encodes every byte of s that a terminal could act on or hide,
// and cuts the result after about limit bytes.
func Text(s string, limit int) string {
	if len(s) <= limit && !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s
	}
	var out strings.Builder
	for s != "" {
		if out.Len() >= limit {
			return out.String() + "..."
		}
		r, size := utf8.DecodeRuneInString(s)
		if r != utf8.RuneError && unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			for _, b := range []byte(s[:size]) {
				fmt.Fprintf(&out, "%%%02X", b)
			}
		}
		s = s[size:]
	}
	return out.String()
}

// Quote makes s one word for a POSIX shell.
func Quote(s string) string {
	const safe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,:/@%+="
	if s != "" && strings.Trim(s, safe) == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
