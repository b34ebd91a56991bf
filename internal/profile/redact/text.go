package redact

import (
	"strings"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/lazy"
)

// This file masks the secrets within a text, such as a command line, a URL or a script.

// Mask stands in the place of a secret that was part of a longer text.
const Mask = "LEFT_OUT_BY_EXEAT"

// nameWindow is how far before a word its name is looked for.
const nameWindow = 64

var (
	// password matches one that follows a user's name, in a URL or after curl's flag.
	password = lazy.Regexp(`(://(?:[^\s/:@]*:)?)([^\s/]+)(@)|((?:\s-u|--user)[ =]["']?[^\s:]+:)([^\s"']+)`)
	// label matches a name that a value follows: a flag, or the left side of an assignment or header.
	label = lazy.Regexp(`(?:(\B--?\w[\w-]*) +|(\w[\w-]*)["']?(?:=|: *))(["']?)((?i:bearer|basic|token) +)?|` +
		`\b(Bearer) +`)
	// nameBefore matches the name that ends a text.
	nameBefore = lazy.Regexp(`([\w-]+)["']?\s*[:= ]\s*["']?$`)
)

// Text returns a value of a settings file with each secret in it masked.
func Text(text string) string { return maskText("", text) }

// maskText is [Text] for the value of the key name.
func maskText(name, text string) string {
	text = maskLabelled(maskPasswords(broker.MaskKeyShapes(text)))
	if endsWithAny(name, identifierWords()) && !strings.Contains(text, "://") {
		return text
	}
	return maskWords(text, func(before, _ string) bool { return !isIdentifier(before) })
}

// Script returns the text of a script or a prompt with its evident secrets masked: keys of well-known shapes, and
// generated words that a name announces. Nothing else is touched, since code must still work.
func Script(text string) string {
	return maskWords(maskKeyShapes(text), func(before, word string) bool {
		// A word with no digit, or one that is assigned without quotes, is most likely a name in code.
		isName := !strings.ContainsAny(word, "0123456789") || strings.HasSuffix(before, " = ")
		return !isName && IsSecretName(lastName(before))
	})
}

// maskKeyShapes is [broker.MaskKeyShapes] for a long text. It searches only the lines that have a word as long as
// a key's, since that search is most of the time that copying takes.
func maskKeyShapes(text string) string {
	if strings.Contains(text, "PRIVATE KEY") {
		return broker.MaskKeyShapes(text)
	}
	var out strings.Builder
	out.Grow(len(text))
	for line := range strings.Lines(text) {
		if hasLongWord(line) {
			line = broker.MaskKeyShapes(line)
		}
		out.WriteString(line)
	}
	return out.String()
}

func hasLongWord(line string) bool {
	const minKeySize = 20
	size := 0
	for i := 0; i < len(line) && size < minKeySize; i++ {
		size++
		if !isWordByte(line[i]) {
			size = 0
		}
	}
	return size == minKeySize
}

func maskPasswords(text string) string {
	return password().ReplaceAllStringFunc(text, func(match string) string {
		parts := password().FindStringSubmatch(match)
		// A user's name alone is a token if it is no ordinary word.
		isUser := parts[1] == "://" && setting().MatchString(parts[2])
		if isUser || reference().MatchString(parts[2]+parts[5]) {
			return match
		}
		return parts[1] + parts[4] + Mask + parts[3]
	})
}

// maskLabelled masks each value whose label is the name of a secret.
func maskLabelled(text string) string {
	var out strings.Builder
	for {
		at := label().FindStringIndex(text)
		if at == nil {
			return out.String() + text
		}
		parts := label().FindStringSubmatch(text)
		out.WriteString(text[:at[1]])
		text = text[at[1]:]
		ends := " \t\n\"'&;,)"
		if parts[3] != "" && parts[4] == "" {
			ends = parts[3]
		}
		value := text
		if end := strings.IndexAny(text, ends); end >= 0 {
			value = text[:end]
		}
		// In a sentence, an ordinary word may follow a colon.
		isProse := strings.HasSuffix(parts[0], ": ") && !strings.Contains(parts[2], "-") && setting().MatchString(value)
		isCode := strings.HasPrefix(value, "-") || strings.HasPrefix(value, "$(") || strings.HasPrefix(value, "`")
		if IsSecretName(parts[1]+parts[2]+parts[5]) && !isHarmless(value) && !isProse && !isCode {
			out.WriteString(Mask)
			text = text[len(value):]
		}
	}
}

// maskWords masks each word that looks generated, if isSecret says so of it and the text before it.
func maskWords(text string, isSecret func(before, word string) bool) string {
	var out strings.Builder
	written := 0
	for start := 0; start < len(text); start++ {
		end := start
		for end < len(text) && isWordByte(text[end]) {
			end++
		}
		word := text[start:end]
		if len(word) >= minGenerated && looksGenerated(word) && isSecret(text[:start], word) {
			out.WriteString(text[written:start] + Mask)
			written = end
		}
		start = end
	}
	if written == 0 {
		return text
	}
	return out.String() + text[written:]
}

func isWordByte(c byte) bool {
	lower := c | 0x20
	return ('a' <= lower && lower <= 'z') || ('0' <= c && c <= '9') || c == '-' || c == '_' || c == '+'
}

func lastName(before string) string {
	parts := nameBefore().FindStringSubmatch(before[max(0, len(before)-nameWindow):])
	if parts == nil {
		return ""
	}
	return parts[1]
}

// isIdentifier reports whether a generated word after that text is a digest, or part of a path or a host's name.
func isIdentifier(before string) bool {
	if endsWithAny(lastName(before), identifierWords()) {
		return true
	}
	phrase := before[strings.LastIndexAny(before, " \t\n\"'(=")+1:]
	if _, address, isURL := strings.Cut(phrase, "://"); isURL && !strings.Contains(address, "/") {
		return true
	}
	isPinned := strings.HasSuffix(phrase, "@") || strings.HasSuffix(phrase, ".git#")
	isVariable := strings.LastIndex(phrase, "${") > strings.LastIndex(phrase, "}")
	isInPath := isPath(phrase) && strings.Count(phrase, "/") > 1
	return isPinned || isInPath || (isVariable && !strings.Contains(phrase, ":-"))
}
