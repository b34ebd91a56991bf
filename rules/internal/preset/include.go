package preset

import "strings"

// includeMark starts a line of a preset's file that stands for entries of an earlier version, so that a
// correction of those reaches both:
//
//	#include NAME@VERSION KEY           the entries under the first KEY in that file
//	#include NAME@VERSION KEY OLD       only those that contain OLD
//	#include NAME@VERSION KEY OLD NEW   the same, with NEW in its place
//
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
		for _, entry := range entriesUnder(read(words[0]), words[1]) {
			if len(words) == 2 {
				out.WriteString(entry)
			} else if strings.Contains(entry, words[2]) {
				out.WriteString(strings.ReplaceAll(entry, words[2], words[len(words)-1]))
			}
		}
	}
	return out.String()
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
