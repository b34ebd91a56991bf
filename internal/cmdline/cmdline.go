// Package cmdline renders a command line for logs and listings, without the secrets in it.
//
// It masks whatever stands where a credential usually does, and so also masks some harmless words. It cannot
// recognise a secret of no known shape in a place of no known name.
package cmdline

import (
	"path"
	"strings"

	"github.com/exeat/exeat/internal/lazy"
	"github.com/exeat/exeat/internal/safetext"
)

const (
	// MaxLength is about where a rendered command is cut off.
	MaxLength = 1024
	// masked stands for a secret of any length.
	masked = "XXXXXXXX"
	// maxDepth bounds how many levels of quotes are opened. Text below that is masked.
	maxDepth = 4
)

var (
	// keyBlock matches a private key in PEM and all that follows it, or a JWT.
	keyBlock = lazy.Regexp(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY.*|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`)
	// overwritten matches a token of which some or all has been overwritten.
	overwritten = lazy.Regexp(`[\w+-]*X{12}[\w+-]*`)
	// shellWord matches one word of a script, with its quotes.
	shellWord = lazy.Regexp(`(?s)(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|\S)+`)
	// assignment matches a name with what separates it from its value, in a variable, flag, query, header or JSON.
	assignment = lazy.Regexp(`([\w-]+)["'\\]*[=:] *`)
	// userinfo matches a URL up to its last @. The second form is for a password with a slash in it, and leaves
	// out a host with a port.
	userinfo = lazy.Regexp(`://(?:[^\s/]+|[^\s/:@\[]*:\d*[^\s\d/]\S*)@`)
	// query matches a URL with its query, which no record has: a signed URL can have its secret under any name.
	query = lazy.Regexp(`(://[^\s?]*\?)[^\s'"]+`)
)

// Text returns a command as one printable line, quoted for a shell. overwrite replaces the secrets that the
// caller knows with X's.
func Text(words []string, overwrite func(string) string) string {
	var line strings.Builder
	var m masker
	for _, word := range words {
		if line.Len() > MaxLength {
			break
		}
		// A word is masked before it is cut, since the start of a secret would not be recognised.
		word = keyBlock().ReplaceAllString(word, masked)
		if known := overwrite(word); known != word {
			word = overwritten().ReplaceAllString(known, masked)
		}
		line.WriteString(" " + safetext.Quote(m.next(word)))
	}
	return safetext.Text(strings.TrimPrefix(line.String(), " "), MaxLength)
}

// A masker masks the words of one command or script, in order.
type masker struct {
	previous string
	// passwordFlag is the short flag with which the latest known program takes a password.
	passwordFlag string
	depth        int
}

// next returns the next word with its secrets masked.
func (m *masker) next(word string) string {
	// In a program or in JSON, there may be spaces around the sign between a name and its value.
	isSign := word == "=" || word == ":" || word == ":=" || word == "=>"
	if isSign && m.depth > 0 {
		m.previous += "="
		return word
	}
	shown := m.mask(word)
	m.previous = word
	if flag := passwordFlagOf(path.Base(word)); flag != "" {
		m.passwordFlag = flag
	}
	return shown
}

func (m *masker) mask(word string) string {
	switch {
	case word == "":
		return word
	case m.depth > maxDepth || announcesSecret(m.previous, word):
		return masked
	case isScriptFlag(m.previous) && hasSpace(word):
		return m.maskScript(word)
	}
	if at := m.passwordIn(word); at >= 0 {
		return word[:at] + masked
	}
	word = userinfo().ReplaceAllString(word, "://"+masked+"@")
	word = query().ReplaceAllString(word, "${1}"+masked)
	if at := secretValueIn(word); at >= 0 {
		return word[:at] + masked
	}
	if hasSpace(word) {
		return m.maskScript(word)
	}
	return word
}

// passwordIn returns where a password starts in the value of a flag such as curl's -u or mysql's -p, or -1.
func (m *masker) passwordIn(word string) int {
	if flag := m.passwordFlag; flag != "" && m.previous == flag {
		return 0
	} else if flag != "" && word != flag && strings.HasPrefix(word, flag) {
		return len(flag)
	}
	colon := strings.IndexByte(word, ':')
	hasLogin := takesLogin(m.previous) || hasAttachedLogin(word)
	if !hasLogin || colon < 0 || strings.HasPrefix(word[colon:], "://") {
		return -1
	}
	// Some APIs take their key as the name, with no password.
	if colon == len(word)-1 {
		return 0
	}
	return colon + 1
}

// secretValueIn returns where the value of a credential's name starts, or -1. The name must come before any
// space. The value is the whole rest of the word.
func secretValueIn(word string) int {
	for _, at := range assignment().FindAllStringSubmatchIndex(word, -1) {
		if hasSpace(word[:at[0]]) {
			break
		}
		if at[1] < len(word) && namesSecret(word[at[2]:at[3]]) {
			return at[1]
		}
	}
	return -1
}

// maskScript masks text that has words of its own, such as the argument of sh -c.
func (m *masker) maskScript(script string) string {
	inner := masker{depth: m.depth + 1}
	return shellWord().ReplaceAllStringFunc(script, func(quoted string) string {
		// A backslash that continues a line separates no flag from its value.
		word := unquote(strings.ReplaceAll(quoted, "\\\n", ""))
		if word == "" {
			return quoted
		}
		shown := inner.next(word)
		switch {
		case shown == word:
			return quoted
		case hasSpace(shown):
			return `"` + shown + `"`
		}
		return shown
	})
}

// unquote takes one level of quotes and escapes off a word.
func unquote(word string) string {
	var plain []byte
	var quote byte
	for i := 0; i < len(word); i++ {
		c := word[i]
		switch {
		case c == '\\' && quote != '\'' && i+1 < len(word):
			i++
			plain = append(plain, word[i])
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote != 0 && c == quote:
			quote = 0
		default:
			plain = append(plain, c)
		}
	}
	return string(plain)
}

func hasSpace(text string) bool { return strings.ContainsAny(text, " \t\r\n") }
