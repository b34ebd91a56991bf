package preset

import (
	"slices"
	"strings"
)

// includeMark starts a line of a preset's file that stands for entries of an earlier version, so that a
// correction of those reaches both:
//
//	#include NAME@VERSION KEY           the entries under the first KEY in that file
//	#include NAME@VERSION KEY OLD       only those that contain OLD
//	#include NAME@VERSION KEY OLD NEW   the same, with NEW in its place
//	#include NAME@VERSION KEY !A !B     all but those whose first line, after any comment, contains A or B
//
// A KEY of the form OUTER/INNER is the first INNER under the first OUTER.
// The line must be indented like the entries, and their file must have no such line itself.
const includeMark = "#include "

// withIncludes returns text with each #include line replaced. The result is a complete policy.
func withIncludes(text string, read func(preset string) string) string {
	if !strings.Contains(text, includeMark) {
		return text
	}
	var out strings.Builder
	for line := range strings.Lines(text) {
		arguments, isInclude := strings.CutPrefix(strings.TrimLeft(line, " "), includeMark)
		if !isInclude {
			out.WriteString(line)
			continue
		}
		words := strings.Fields(arguments)
		entries := []string{read(words[0])}
		for key := range strings.SplitSeq(words[1], "/") {
			entries = entriesUnder(strings.Join(entries, ""), key)
		}
		for _, entry := range entries {
			out.WriteString(selected(entry, words[2:]))
		}
	}
	return out.String()
}

// selected returns what the words after an #include's KEY make of one entry.
func selected(entry string, words []string) string {
	switch {
	case len(words) == 0:
		return entry
	case strings.HasPrefix(words[0], "!"):
		isExcluded := func(word string) bool { return strings.Contains(firstLine(entry), word[1:]) }
		if !slices.ContainsFunc(words, isExcluded) {
			return entry
		}
	case strings.Contains(entry, words[0]):
		return strings.ReplaceAll(entry, words[0], words[len(words)-1])
	}
	return ""
}

// firstLine returns the first line of an entry that is no comment.
func firstLine(entry string) string {
	for line := range strings.Lines(entry) {
		if !strings.HasPrefix(strings.TrimLeft(line, " "), "#") {
			return line
		}
	}
	return ""
}

// entriesUnder returns the entries of the block list or mapping under the first key of that name. Each has
// the comments above it.
func entriesUnder(text, key string) (entries []string) {
	keyIndent := -1
	inComment := false
	for line := range strings.Lines(text) {
		content := strings.TrimLeft(line, " ")
		indent := len(line) - len(content)
		isBlank := content == "\n"
		switch {
		case keyIndent < 0:
			if content == key+":\n" {
				keyIndent = indent
			}
		case !isBlank && indent <= keyIndent:
			return trimLast(entries)
		case indent == keyIndent+2 && !inComment:
			entries = append(entries, line)
		default:
			entries[len(entries)-1] += line
		}
		inComment = len(entries) > 0 && strings.HasPrefix(content, "#")
	}
	return entries
}

// trimLast drops the blank lines that end a list of entries.
func trimLast(entries []string) []string {
	last := len(entries) - 1
	entries[last] = strings.TrimRight(entries[last], "\n") + "\n"
	return entries
}
