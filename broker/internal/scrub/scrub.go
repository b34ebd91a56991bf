// Package scrub overwrites secrets, in the encodings that origins echo them in.
package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/exeat/exeat/internal/lazy"
)

// filler is valid wherever a secret was: in JSON, a URL, a header and base64.
const filler = 'X'

// minPattern keeps a dummy key such as "x" from garbling every response. A
// secret that short can be guessed.
const minPattern = 6

// A Set is the byte strings to overwrite. It never changes, and the zero Set is
// empty.
type Set struct {
	// index is a function so that printing a Set shows nothing.
	index func() *index
	also  *Set
}

// NewSet returns the set of every known encoding of the secrets.
func NewSet(secrets ...string) Set {
	if len(secrets) == 0 {
		return Set{}
	}
	secrets = slices.Clone(secrets)
	return Set{index: whileUsed(func() *index { return newIndex(patternsOf(secrets)) })}
}

func patternsOf(secrets []string) (patterns [][]byte) {
	var forms []string
	for _, secret := range secrets {
		for _, part := range secretParts(secret) {
			if len(part) >= minPattern {
				forms = append(forms, encodings(part)...)
			}
		}
	}
	slices.Sort(forms)
	for _, form := range slices.Compact(forms) {
		if len(form) >= minPattern {
			patterns = append(patterns, []byte(form))
		}
	}
	return patterns
}

// secretParts adds what gives a secret away by itself: all but the padding, and of
// user:password the half that is the key.
func secretParts(secret string) []string {
	key, password, _ := strings.Cut(secret, ":")
	if len(password) >= minPattern && password != "x-oauth-basic" {
		key = password
	}
	return []string{secret, strings.TrimRight(secret, "="), key}
}

// escapeJSON writes the given characters as \u escapes, as Gson and .NET do.
func escapeJSON(quoted, characters, format string) string {
	var pairs []string
	for _, c := range characters {
		pairs = append(pairs, string(c), fmt.Sprintf(format, c))
	}
	return strings.NewReplacer(pairs...).Replace(quoted)
}

var percentEscape = lazy.Regexp(`%[0-9A-F]{2}`)

func encodings(secret string) []string {
	forms := []string{secret, html.EscapeString(secret), fmt.Sprintf("%x", secret), fmt.Sprintf("%X", secret)}
	everyByte := "%" + strings.ReplaceAll(fmt.Sprintf("% X", secret), " ", "%")
	for _, escaped := range []string{everyByte, strings.ToLower(everyByte)} {
		forms = append(forms, escaped, strings.ReplaceAll(escaped, "%", `\u00`))
	}
	query := url.QueryEscape(secret)
	// S3 spells a request out like this when it rejects its signature.
	forms = append(forms, fmt.Sprintf("% x", secret), fmt.Sprintf("% x", query))
	strict := strings.ReplaceAll(query, "+", "%20")
	for _, escaped := range []string{query, strict, strings.ReplaceAll(strict, "%2F", "/"), url.PathEscape(secret), url.QueryEscape(query)} {
		forms = append(forms, escaped, percentEscape().ReplaceAllStringFunc(escaped, strings.ToLower))
	}
	for _, escapeHTML := range []bool{true, false} {
		var quoted bytes.Buffer
		encoder := json.NewEncoder(&quoted)
		encoder.SetEscapeHTML(escapeHTML)
		_ = encoder.Encode(secret)
		inner := quoted.String()[1 : quoted.Len()-2]
		forms = append(forms, inner, strings.ReplaceAll(inner, "/", `\/`))
		forms = append(forms, escapeJSON(inner, "<>&='", `\u%04x`), escapeJSON(inner, "<>&+'`", `\u%04X`))
	}
	for offset := range 3 {
		inner := base64Core(secret, offset)
		forms = append(forms, inner, strings.NewReplacer("+", "-", "/", "_").Replace(inner), strings.ReplaceAll(inner, "/", `\/`), url.QueryEscape(inner))
	}
	return forms
}

// base64Core is the characters that depend on the secret alone, when it starts
// offset bytes into a group of three.
func base64Core(secret string, offset int) string {
	encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, offset), secret...))
	return encoded[(offset*8+5)/6 : (offset+len(secret))*8/6]
}

// WithKeys also matches what has the shape of a well-known key, but for ours.
func (s Set) WithKeys(ours ...string) Set {
	return Set{index: whileUsed(func() *index {
		x := *s.get()
		x.keys = &keyFinder{ours}
		return &x
	})}
}

// And also matches what other does, in all but names, without building an index.
func (s Set) And(other Set) Set { return Set{s.index, &other} }

var emptyIndex = newIndex(nil)

func (s Set) get() *index {
	if s.index == nil {
		return emptyIndex
	}
	return s.index()
}

// Contains reports whether data has a match.
func (s Set) Contains(data []byte) bool {
	return s.get().has(data) || s.also != nil && s.also.Contains(data)
}

// Overwrite replaces each match in data with filler of the same length.
func (s Set) Overwrite(data []byte) {
	// All are found first, since filler would hide one that overlaps.
	var found [][]byte
	for start, end := range s.get().matches(data) {
		found = append(found, data[start:end])
	}
	for _, match := range found {
		for i := range match {
			match[i] = filler
		}
	}
	if s.also != nil {
		s.also.Overwrite(data)
	}
}

func (s Set) undecided(data []byte) int {
	if s.also != nil {
		return max(s.get().undecided(data), s.also.undecided(data))
	}
	return s.get().undecided(data)
}

// String returns text with each match overwritten.
func (s Set) String(text string) string {
	if len(text) < minPattern || !s.Contains([]byte(text)) {
		return text
	}
	data := []byte(text)
	s.Overwrite(data)
	return string(data)
}

// InName reports a match in a name whose letter case has been lost.
func (s Set) InName(name string) bool {
	x := s.get()
	if len(name) < x.shortest {
		return false
	}
	lower := make([]byte, 0, 64)
	for _, c := range name {
		lower = utf8.AppendRune(lower, unicode.ToLower(c))
	}
	return x.folded().has(lower)
}
