package ssh

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/exeat/exeat/internal/errtext"
)

// A server hands a command to the account's shell. So the gateway takes only a simple command, judges its words,
// and sends those words quoted anew.

// MaxCommand is the size of the longest command, in bytes.
const MaxCommand = 16 << 10

// shellSyntax has the characters that make a shell do more than run one program, unless they are quoted.
const shellSyntax = ";&|<>()$`*?[]{}"

var errOpenQuote = errors.New("it has a quote or a backslash that is not closed")

// Split returns the words of a command as a POSIX shell reads them. It refuses a command in which a shell would
// expand, redirect or assign anything. The error quotes at most one character.
func Split(command string) ([]string, error) {
	isHidden := func(c rune) bool { return c != ' ' && c != '\t' && errtext.IsInvisible(c) }
	if !utf8.ValidString(command) || strings.ContainsFunc(command, isHidden) {
		return nil, errors.New("it has a line break, or a control or invisible character")
	}
	var words []string
	for rest := strings.TrimLeft(command, " \t"); rest != ""; rest = strings.TrimLeft(rest, " \t") {
		word, after, err := cutWord(rest)
		if err != nil {
			return nil, err
		}
		words = append(words, word)
		rest = after
	}
	switch {
	case len(words) == 0 || words[0] == "":
		return nil, errors.New("it names no program")
	case strings.Contains(words[0], "="):
		return nil, errors.New("it sets a variable")
	}
	return words, nil
}

// cutWord returns the word at the start of text, which is not a blank, and what follows it.
func cutWord(text string) (word, rest string, err error) {
	if text[0] == '~' || text[0] == '#' {
		return "", "", errSyntax(text[0])
	}
	var out strings.Builder
	for text != "" && text[0] != ' ' && text[0] != '\t' {
		var part string
		part, text, err = cutPart(text)
		if err != nil {
			return "", "", err
		}
		out.WriteString(part)
	}
	return out.String(), text, nil
}

// cutPart returns the value of the quoted text, the escape or the byte at the start of text, and what follows it.
func cutPart(text string) (part, rest string, err error) {
	switch c := text[0]; {
	case c == '\'' || c == '"':
		part, rest, isClosed := strings.Cut(text[1:], text[:1])
		if !isClosed {
			return "", "", errOpenQuote
		}
		if i := strings.IndexAny(part, "$`\\"); c == '"' && i >= 0 {
			return "", "", errSyntax(part[i])
		}
		return part, rest, nil
	case c == '\\' && len(text) == 1:
		return "", "", errOpenQuote
	case c == '\\':
		return text[1:2], text[2:], nil
	case strings.IndexByte(shellSyntax, c) >= 0:
		return "", "", errSyntax(c)
	}
	return text[:1], text[1:], nil
}

func errSyntax(c byte) error {
	return fmt.Errorf("it has %q, which the server's shell would interpret", c)
}

// Join returns the command that has the words.
func Join(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !isBare(word) {
			quoted[i] = Quote(word)
		}
	}
	return strings.Join(quoted, " ")
}

// Quote puts a word in single quotes. The characters that fish and csh interpret even there go outside them.
func Quote(word string) string {
	return "'" + strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`, `!`, `'\!'`).Replace(word) + "'"
}

// isBare reports whether a word needs no quotes. Zsh expands one that starts with =.
func isBare(word string) bool {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@"
	return word != "" && word[0] != '=' && strings.Trim(word, plain) == ""
}
