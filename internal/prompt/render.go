package prompt

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/exeat/exeat/internal/safetext"
)

const (
	// A smaller terminal shows no entry.
	minColumns, minRows = 24, 6
	// continuation starts the rest of a broken line, so that no text of the sandbox's begins at the left edge.
	continuation = "  : "
	// footerRows is the most that the answers take, and the most that the other keys take.
	footerRows = 3
	// maxResult bounds the line about the last answer.
	maxResult = 1024
)

// A page is the text of one entry, and the part of it that shows.
type page struct {
	subject, details []string
	// lines has both, broken to fit columns. The first subjectLines are the subject.
	lines                 []string
	columns, subjectLines int
	top, height           int
	// shown counts the lines from the first that have all been on the screen.
	shown           int
	wasSubjectShown bool
}

// view returns the lines that show in an area.
func (p *page) view(columns, height int) []string {
	if columns != p.columns {
		subject := breakLines(p.subject, columns)
		p.lines = slices.Concat(subject, breakLines(p.details, columns))
		p.columns = columns
		p.subjectLines = len(subject)
		p.shown = 0
	}
	p.height = height
	p.top = max(0, min(p.top, len(p.lines)-height))
	if !p.wasSubjectShown {
		p.top = min(p.top, p.shown)
	}
	end := min(p.top+height, len(p.lines))
	p.shown = max(p.shown, end)
	p.wasSubjectShown = p.wasSubjectShown || p.shown >= p.subjectLines
	return p.lines[p.top:end]
}

// Render returns the screen's rows, which are printable and fit the size. The first is the heading.
func (s *Screen) Render(columns, rows int, now time.Time) []string {
	if columns < minColumns || rows < minRows {
		s.pause(now)
		const message = "Exeat: too small"
		return []string{message[:min(len(message), columns)]}
	}
	if len(s.entries) == 0 {
		s.entries = s.list()
		s.show(0, now)
	}
	s.isReady = s.code == "" && now.Sub(s.quietSince) >= quietTime

	// The entry's area does not depend on what the footer says. On a short terminal, the answers have priority.
	answerRows := 1
	if columns < 64 {
		answerRows = footerRows
	}
	help := pack(s.otherKeys(), columns, min(footerRows, (rows-minRows)/2))
	var result []string
	if s.result != "" {
		result = breakLines([]string{safetext.Text(s.result, maxResult)}, columns)
		result = result[:min(len(result), max(1, (rows-minRows)/3))]
	}
	height := rows - 1 - len(result) - answerRows - len(help)
	body := s.page.view(columns, height)
	if len(s.entries) == 0 {
		body = []string{"Nothing is waiting."}
	}
	answers := pack(s.answerKeys(now), columns, answerRows)
	return slices.Concat(
		[]string{s.heading(columns)},
		body, make([]string, height-len(body)),
		result,
		answers, make([]string, answerRows-len(answers)),
		help,
	)
}

func (s *Screen) heading(columns int) string {
	if len(s.entries) == 0 {
		return "Exeat"
	}
	text := fmt.Sprintf("Exeat: %s (%d of %d)", s.entries[s.index].Kind, s.index+1, len(s.entries))
	more := ""
	if s.page.top+s.page.height < len(s.page.lines) {
		more = " MORE BELOW"
	}
	return text[:min(len(text), columns-len(more))] + more
}

// answerKeys returns the phrases that say how to answer.
func (s *Screen) answerKeys(now time.Time) (phrases []string) {
	switch {
	case len(s.entries) == 0:
		return nil
	case s.code != "" && now.Sub(s.opened) >= confirmTime:
		return []string{"The terminal is silent.", "To answer, type " + s.code}
	case !s.isReady:
		return []string{"..."}
	case s.chosen != nil:
		return []string{"Press Enter to " + s.chosen.Label, "Esc back"}
	}
	if !s.page.wasSubjectShown {
		phrases = append(phrases, "Space read the rest")
	}
	for _, a := range s.offered() {
		phrases = append(phrases, string(rune(a.Key))+" "+a.Label)
	}
	return phrases
}

func (s *Screen) otherKeys() []string {
	return []string{"q close", "Tab next", "Up/Down scroll", s.hotkey.ControlName() + " send that key"}
}

// pack puts the gateway's own phrases on at most limit rows. It breaks one only if it is wider than a row.
func pack(phrases []string, columns, limit int) (rows []string) {
	const gap = "   "
	for _, phrase := range phrases {
		last := len(rows) - 1
		if last >= 0 && len(rows[last]+gap+phrase) <= columns {
			rows[last] += gap + phrase
		} else {
			rows = append(rows, breakLines([]string{phrase}, columns)...)
		}
	}
	return rows[:min(len(rows), limit)]
}

// breakLines makes lines printable, and breaks those that are wider than columns.
func breakLines(lines []string, columns int) (rows []string) {
	for _, line := range lines {
		var row strings.Builder
		used := 0
		for _, r := range safetext.Text(line, math.MaxInt) {
			width := min(utf8.RuneLen(r), 2) // A character outside ASCII may take two columns.
			if used+width > columns {
				rows = append(rows, row.String())
				row.Reset()
				row.WriteString(continuation)
				used = len(continuation)
			}
			row.WriteRune(r)
			used += width
		}
		rows = append(rows, row.String())
	}
	return rows
}
