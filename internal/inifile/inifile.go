// Package inifile reads the line-based settings files of npm, Yarn 1 and pip. Like those tools it skips what it
// does not understand.
package inifile

import (
	"strconv"
	"strings"
)

// An Entry is one setting. Entries come in the order of the file, and a later one overrides an earlier one.
type Entry struct{ Section, Key, Value string }

// NPM reads an npmrc. A key without a value is "true", and the key of a list's element ends in [].
func NPM(text string) []Entry {
	var entries []Entry
	section := ""
	for _, line := range lines(text) {
		line = strings.TrimSpace(line)
		if name, ok := sectionName(line); ok {
			section = name
			continue
		}
		key, value, hasValue := strings.Cut(line, "=")
		if !hasValue {
			value = "true"
		}
		if key := npmWord(key); key != "" {
			entries = append(entries, Entry{Section: section, Key: key, Value: npmWord(value)})
		}
	}
	return entries
}

// npmWord returns a key or a value without its quotes, or else without the comment after it.
func npmWord(text string) string {
	text = strings.TrimSpace(text)
	if inner, ok := unquote(text); ok {
		return inner
	}
	var word strings.Builder
	for i := 0; i < len(text) && text[i] != ';' && text[i] != '#'; i++ {
		if text[i] == '\\' && i+1 < len(text) && strings.IndexByte(`\;#`, text[i+1]) >= 0 {
			i++
		}
		word.WriteByte(text[i])
	}
	return strings.TrimSpace(word.String())
}

// Yarn reads a .yarnrc, in which a space separates each key from its value.
func Yarn(text string) []Entry {
	var entries []Entry
	for _, line := range lines(text) {
		key, value, _ := strings.Cut(strings.ReplaceAll(line, "\t", " "), " ")
		if key := npmWord(strings.TrimSuffix(key, ":")); key != "" {
			value, _, _ = strings.Cut(value, " #")
			entries = append(entries, Entry{Key: key, Value: npmWord(value)})
		}
	}
	return entries
}

// Pip reads a pip.conf. The lines of a value that goes on over several are joined by spaces.
func Pip(text string) []Entry {
	var entries []Entry
	section := ""
	indent := -1 // that of the last key in this section
	for _, line := range lines(text) {
		content := strings.TrimSpace(line)
		depth := len(line) - len(strings.TrimLeft(line, " \t"))
		name, isSection := sectionName(content)
		separator := strings.IndexAny(content, "=:")
		switch {
		case content == "" || content[0] == '#' || content[0] == ';':
		case indent >= 0 && depth > indent:
			last := &entries[len(entries)-1]
			last.Value = strings.TrimSpace(last.Value + " " + content)
		case isSection:
			section = name
			indent = -1
		case separator > 0:
			key := strings.TrimLeft(strings.ToLower(strings.TrimSpace(content[:separator])), "-")
			value := strings.TrimSpace(content[separator+1:])
			entries = append(entries, Entry{Section: section, Key: strings.ReplaceAll(key, "_", "-"), Value: value})
			indent = depth
		}
	}
	return entries
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(c rune) bool { return c == '\n' || c == '\r' })
}

func sectionName(line string) (string, bool) {
	name, isOpened := strings.CutPrefix(line, "[")
	name, _, isClosed := strings.Cut(name, "]")
	return name, isOpened && isClosed
}

func unquote(text string) (string, bool) {
	if len(text) < 2 || text[0] != text[len(text)-1] || (text[0] != '"' && text[0] != '\'') {
		return "", false
	}
	if inner, err := strconv.Unquote(text); err == nil {
		return inner, true
	}
	return text[1 : len(text)-1], true
}
