package termfilter

import (
	"maps"
	"strings"
)

// This file lends the terminal to the gateway while the program runs: its screen, and its title.

const (
	saveCursor    = "\x1b7"
	restoreCursor = "\x1b8"
	// ClearScreen erases the screen, and moves the cursor to its top left corner.
	ClearScreen = csi + "H" + csi + "2J"
)

// An Overlay covers the program's screen with an empty one, on which text shows plainly whatever the program has
// changed. Lines do not wrap there, the cursor is hidden, and pastes are bracketed.
type Overlay struct {
	// Enter shows the overlay, and Leave brings back the program's screen and modes. None of the program's
	// output may come between them.
	Enter, Leave string
	// NeedsRedraw says that the program was on the alternate screen itself, whose content is lost.
	NeedsRedraw bool
}

// Overlay returns the overlay for the terminal's present state.
func (f *Filter) Overlay() Overlay {
	// A restored cursor can bring back some of these modes unnoticed, so they are always set.
	const plain = csi + "r" + csi + "?6l" + csi + "0m\x1b(B\x0f" + csi + "?7l" + csi + "?25l" + csi + "?2004h"
	const defaults = csi + "?7h" + csi + "?25h" + csi + "?2004l"

	// The sequences for the scrolling region would replace the cursor that the overlay has saved.
	m := modes{changes: maps.Clone(f.modes.changes)}
	region := strings.TrimSuffix(strings.TrimPrefix(m.changes["region"].redo, saveCursor), restoreCursor)
	m.clear("region")
	changed := m.sequences(func(c change) bool { return c.redo != "" })

	o := Overlay{Enter: csi + "?1049h", Leave: csi + "?1049l"}
	if f.IsOnAlternateScreen() {
		o = Overlay{Enter: saveCursor, Leave: restoreCursor, NeedsRedraw: true}
	}
	o.Enter += changed.undo + plain + ClearScreen
	o.Leave = ClearScreen + defaults + region + changed.redo + o.Leave + f.modes.style.change().redo
	return o
}

// IsOnAlternateScreen reports whether the program has switched to the alternate screen.
func (f *Filter) IsOnAlternateScreen() bool { return f.modes.screen != "" }

// IsMidLine reports whether the program has written text, or moved the cursor, since its last line feed.
func (f *Filter) IsMidLine() bool { return f.isMidLine }

// BorrowTitle returns the sequences that show the gateway's own text as the title.
func (f *Filter) BorrowTitle(text string) string {
	set := osc + "2;" + text + terminator
	if f.isTitleBorrowed {
		return set
	}
	f.isTitleBorrowed = true
	f.title = ""
	return csi + "22;2t" + set
}

// ReturnTitle returns the sequences that bring back the title from before [Filter.BorrowTitle], or the one that
// the program has set since.
func (f *Filter) ReturnTitle() string {
	if !f.isTitleBorrowed {
		return ""
	}
	f.isTitleBorrowed = false
	return csi + "23;2t" + f.title
}
