// Package prompt is the screen on which the user of exeat run answers refusals and approvals. It turns keys into
// answers and entries into lines, and does no I/O.
//
// The sandbox can paint a false prompt that has the user type ahead, so an answer counts only if it was given to
// what the user could see:
//
//   - The terminal has confirmed that it shows the screen, or the user has typed a random code from it.
//   - No key has come for a moment since then, and since the entry appeared.
//   - The answer is a letter and then Enter, each of which arrived by itself. A paste does not, and none of a
//     terminal's replies has an Enter in it.
//   - An entry does not change or move while it shows, and all of its subject has been on the screen.
package prompt

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
	"unicode"

	"github.com/exeat/exeat/internal/termkeys"
)

const (
	// quietTime is how long no key must have come before an answer counts.
	quietTime = 400 * time.Millisecond
	// confirmTime is how long the terminal has to confirm the screen before the user is asked to.
	confirmTime = 1500 * time.Millisecond
)

// An Entry is one thing that waits for the user. Its text may be the sandbox's, and need not be printable.
type Entry struct {
	// ID tells the entry from all others.
	ID string
	// Kind is a word for the heading.
	Kind string
	// Subject has the lines that say what an answer allows. They come first.
	Subject []string
	// Details, if set, returns further lines. It is called when the entry is shown.
	Details func() []string
	Answers []Answer
	// Other, if set, returns another form of the entry, such as one with a wider rule. The key w turns to it.
	Other func() Entry
}

// An Answer is one way to settle an entry.
type Answer struct {
	Key termkeys.Key
	// Label says what the answer does, as in "approve".
	Label string
	// Refuses says that the answer allows nothing.
	Refuses bool
	// Apply gives the answer, and returns a line about the result.
	Apply func() (string, error)
}

// A Screen is the state of one opening of the screen.
type Screen struct {
	list    func() []Entry
	hotkey  termkeys.Key
	entries []Entry
	index   int
	page    page
	// result is about the last answer.
	result string
	// chosen is the answer that waits for Enter.
	chosen *Answer

	opened time.Time
	// code is what the user must type unless the terminal confirms the screen. It is empty once either has.
	code, typed string
	// quietSince is when the entry appeared, or a key last came that was no answer.
	quietSince time.Time
	// isReady says that the last rendering offered the answers.
	isReady bool
}

// Open returns a screen with the entries that list returns. It calls list again after each answer.
func Open(list func() []Entry, hotkey termkeys.Key, now time.Time) *Screen {
	s := &Screen{list: list, hotkey: hotkey, opened: now, entries: list()}
	s.code = fmt.Sprintf("%04d", rand.IntN(10_000))
	s.show(0, now)
	return s
}

// Confirm notes that the terminal has drawn the screen, and has sent all input from before.
func (s *Screen) Confirm(now time.Time) {
	if s.code != "" {
		s.code = ""
		s.pause(now)
	}
}

// pause takes back a chosen answer, and accepts no other until the keyboard has been quiet.
func (s *Screen) pause(now time.Time) {
	s.chosen = nil
	s.isReady = false
	s.quietSince = now
}

// show turns to an entry.
func (s *Screen) show(index int, now time.Time) {
	s.pause(now)
	s.page = page{}
	s.index = 0
	if len(s.entries) == 0 {
		return
	}
	s.index = (index + len(s.entries)) % len(s.entries)
	entry := s.entries[s.index]
	s.page.subject = entry.Subject
	if entry.Details != nil {
		s.page.details = entry.Details()
	}
}

// Handle takes the input that arrived together, and reports whether the screen is to close.
func (s *Screen) Handle(events []termkeys.Event, now time.Time) (isDone bool) {
	var keys []termkeys.Key
	for _, e := range events {
		if e.Kind == termkeys.Paste {
			s.pause(now)
			return false
		}
		if e.Kind == termkeys.Press {
			keys = append(keys, e.Key)
		}
	}
	for _, key := range keys {
		if s.move(key, now) {
			continue
		}
		if len(keys) == 1 {
			return s.press(termkeys.Key(unicode.ToLower(rune(key))), now)
		}
		s.typeCode(key, now)
		s.pause(now)
	}
	return false
}

// move scrolls or turns to another entry, and reports whether key is one for that.
func (s *Screen) move(key termkeys.Key, now time.Time) bool {
	switch key {
	case termkeys.Tab, termkeys.Right:
		s.show(s.index+1, now)
	case termkeys.Left:
		s.show(s.index-1, now)
	case termkeys.Down:
		s.page.top++
	case termkeys.Up:
		s.page.top--
	case termkeys.PageDown, ' ':
		s.page.top += s.page.height
	case termkeys.PageUp:
		s.page.top -= s.page.height
	default:
		return false
	}
	s.chosen = nil
	return true
}

// press handles a key that arrived by itself.
func (s *Screen) press(key termkeys.Key, now time.Time) (isDone bool) {
	if key == termkeys.Escape && s.chosen != nil {
		s.chosen = nil
		return false
	}
	if key == termkeys.Escape || key == 'q' {
		return true
	}
	if key == termkeys.Enter && s.chosen != nil {
		return s.apply(*s.chosen, now)
	}
	if key == 'w' && s.isReady && len(s.entries) > 0 && s.entries[s.index].Other != nil {
		s.entries[s.index] = s.entries[s.index].Other()
		s.show(s.index, now)
		return false
	}
	answers := s.offered()
	i := slices.IndexFunc(answers, func(a Answer) bool { return a.Key == key })
	if s.isReady && s.chosen == nil && i >= 0 {
		s.chosen = &answers[i]
		s.page.top = 0
		return false
	}
	s.typeCode(key, now)
	s.pause(now)
	return false
}

// typeCode confirms the screen if key completes the code.
func (s *Screen) typeCode(key termkeys.Key, now time.Time) {
	s.typed += string(rune(key))
	s.typed = s.typed[max(0, len(s.typed)-len(s.code)):]
	if s.typed == s.code {
		s.Confirm(now)
	}
}

// offered returns the answers to the entry that shows. Those that allow something need its subject to be read.
func (s *Screen) offered() []Answer {
	if len(s.entries) == 0 {
		return nil
	}
	isWithheld := func(a Answer) bool { return !a.Refuses && !s.page.wasSubjectShown }
	return slices.DeleteFunc(slices.Clone(s.entries[s.index].Answers), isWithheld)
}

// apply gives an answer and turns to the next entry. It reports whether nothing is left to answer or to read.
func (s *Screen) apply(answer Answer, now time.Time) (isDone bool) {
	result, err := answer.Apply()
	s.result = result
	if err != nil {
		s.result = "Error: " + err.Error()
	}
	hasNew := s.refresh()
	s.show(s.index, now)
	return err == nil && !hasNew && !slices.ContainsFunc(s.entries, func(e Entry) bool { return len(e.Answers) > 0 })
}

// refresh drops the entries that are settled. New ones go last, so that the sandbox cannot choose what shows next.
func (s *Screen) refresh() (hasNew bool) {
	fresh := s.list()
	var kept []Entry
	for _, old := range s.entries {
		i := slices.IndexFunc(fresh, func(e Entry) bool { return e.ID == old.ID })
		if i >= 0 {
			kept = append(kept, fresh[i])
			fresh = slices.Delete(fresh, i, i+1)
		}
	}
	s.entries = slices.Concat(kept, fresh)
	return len(fresh) > 0
}
