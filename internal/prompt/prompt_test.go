package prompt

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/exeat/exeat/internal/termkeys"
)

// A rig is an open screen with a clock, a queue and a record of the answers.
type rig struct {
	*Screen
	now           time.Time
	decoder       termkeys.Decoder
	columns, rows int
	queue         []Entry
	applied       []string
	isDone        bool
}

// open returns a screen that has an entry for each rule, and that the terminal has yet to confirm.
func open(rules ...string) *rig {
	r := &rig{now: time.Now(), columns: 80, rows: 24}
	for _, rule := range rules {
		r.queue = append(r.queue, r.entry(rule))
	}
	r.Screen = Open(func() []Entry { return slices.Clone(r.queue) }, 0x1d, r.now)
	return r
}

func ready(rules ...string) *rig {
	r := open(rules...)
	r.Confirm(r.now)
	r.wait(quietTime)
	return r
}

func (r *rig) entry(rule string) Entry {
	apply := func(verb string) func() (string, error) {
		return func() (string, error) {
			r.applied = append(r.applied, verb+" "+rule)
			r.queue = slices.DeleteFunc(r.queue, func(e Entry) bool { return e.ID == rule })
			return "Done: " + rule, nil
		}
	}
	return Entry{
		ID:      rule,
		Kind:    "refused",
		Subject: []string{"  | " + rule},
		Other:   func() Entry { return r.entry("wider " + rule) },
		Answers: []Answer{
			{Key: 'y', Label: "allow for this task", Apply: apply("allow")},
			{Key: 'n', Label: "no", Refuses: true, Apply: apply("decline")},
		},
	}
}

// wait lets time pass, and returns the screen.
func (r *rig) wait(d time.Duration) string {
	r.now = r.now.Add(d)
	return strings.Join(r.Render(r.columns, r.rows, r.now), "\n")
}

// send has each input arrive by itself, at the speed of typing. An empty one is a pause.
func (r *rig) send(inputs ...string) {
	for _, input := range inputs {
		if input == "" {
			r.wait(quietTime)
			continue
		}
		events := r.decoder.Decode([]byte(input), r.now)
		r.isDone = r.Handle(append(events, r.decoder.Flush()...), r.now)
		r.wait(quietTime / 2)
	}
}

func (r *rig) want(t *testing.T, applied ...string) {
	t.Helper()
	if !slices.Equal(r.applied, applied) {
		t.Errorf("applied %q, want %q; the screen:\n%s", r.applied, applied, r.wait(0))
	}
}

func TestWhatCountsAsAnAnswer(t *testing.T) {
	for name, c := range map[string]struct{ inputs, applied []string }{
		"a letter and Enter":    {[]string{"y", "\r"}, []string{"allow a"}},
		"no":                    {[]string{"n", "\r"}, []string{"decline a"}},
		"in kitty's protocol":   {[]string{"\x1b[121u\x1b[121;1:3u", "\x1b[13u"}, []string{"allow a"}},
		"the next entry":        {[]string{"\t", "", "y", "\r"}, []string{"allow b"}},
		"a wider rule":          {[]string{"w", "", "y", "\r"}, []string{"allow wider a"}},
		"one after another":     {[]string{"y", "\r", "", "n", "\r"}, []string{"allow a", "decline b"}},
		"twice without a pause": {[]string{"y", "\r", "y", "\r", "y", "\r"}, []string{"allow a"}},
		"a letter alone":        {[]string{"y", ""}, nil},
		"Enter alone":           {[]string{"\r", "", "\r"}, nil},
		"a word":                {[]string{"y", "e", "s", "\r"}, nil},
		"the end of a word":     {[]string{"t", "r", "y", "\r"}, nil},
		"taken back":            {[]string{"y", "\x1b", "\r"}, nil},
		"for another entry":     {[]string{"y", "\t", "", "\r"}, nil},
		"a paste":               {[]string{"\x1b[200~", "", "y", "\r", "\x1b[201~"}, nil},
		"a paste with its end":  {[]string{"y", "\x1b[200~\x1b[201~\r\x1b[201~"}, nil},
		"a paste without marks": {[]string{"y\r"}, nil},
		"a reply":               {[]string{"\x1b[?1;2$", "y", "\r"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			r := ready("a", "b")
			r.send(c.inputs...)
			r.want(t, c.applied...)
		})
	}
}

func TestNothingCountsUntilTheScreenShows(t *testing.T) {
	r := open("a")
	r.send("", "y", "\r", "", "", "", "y", "\r", "")
	r.Confirm(r.now)
	r.send("y", "\r")
	r.want(t)
	r.send("", "y", "\r")
	r.want(t, "allow a")
	if !r.isDone {
		t.Error("the screen stays open with nothing to answer")
	}
}

func TestACodeConfirmsTheScreenOfASilentTerminal(t *testing.T) {
	r := open("a")
	_, rest, _ := strings.Cut(r.wait(confirmTime), "type ")
	r.send("x", rest[:2], rest[2:3], rest[3:4], "", "y", "\r")
	r.want(t, "allow a")
}

func TestANewEntryTakesNoOthersPlace(t *testing.T) {
	r := ready("a", "b")
	r.queue = slices.Insert(r.queue, 0, r.entry("new"))
	r.send("", "y", "\r", "", "y", "\r", "", "n", "\r")
	r.want(t, "allow a", "allow b", "decline new")
}

func TestARuleIsAllowedOnlyOnceAllOfItHasShown(t *testing.T) {
	rule := strings.Repeat("x", 200)
	r := open(rule)
	r.columns = minColumns
	r.rows = minRows
	r.Confirm(r.now)
	r.send("", "y", "\r", "")
	r.want(t)
	r.send(strings.Repeat(" ", 30), "", "y", "\r", "") // This jumps past the lines.
	r.want(t)
	r.send(slices.Repeat([]string{" "}, 10)...)
	r.send("y", "\r")
	r.want(t, "allow "+rule)
}

func TestAFailedAnswerIsShown(t *testing.T) {
	r := ready("a")
	r.entries[0].Answers[0].Apply = func() (string, error) {
		r.queue = nil
		return "", errors.New("the disk is full")
	}
	r.send("y", "\r")
	if screen := r.wait(0); r.isDone || !strings.Contains(screen, "the disk is full") {
		t.Errorf("closed: %v; the screen:\n%s", r.isDone, screen)
	}
}

func TestTheSandboxsTextStaysTextAndFits(t *testing.T) {
	pieces := []string{"\x1b[2J", "\u009b", "\u202e", "\r", "\n", "\t", "\xff", "語", strings.Repeat(" ", 70), "MINE"}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "pieces"), "")
		r := ready(text, text+"b")
		r.columns = rapid.IntRange(1, 100).Draw(t, "columns")
		r.rows = rapid.IntRange(1, 30).Draw(t, "rows")
		r.send(rapid.SliceOf(rapid.SampledFrom([]string{"", " ", "n", "\r", "\x1b[A"})).Draw(t, "keys")...)
		rows := r.Render(r.columns, r.rows, r.now)
		if len(rows) > r.rows {
			t.Fatalf("%d rows", len(rows))
		}
		for _, row := range rows {
			isText := !strings.ContainsFunc(row, func(r rune) bool { return !unicode.IsPrint(r) })
			width := len(strings.ReplaceAll(row, "語", "xx"))
			isMarked := slices.Contains([]string{"  | ", "  : ", "Done"}, row[:min(len(row), 4)])
			if !isText || width > r.columns || (strings.Contains(row, "MINE") && !isMarked) {
				t.Fatalf("the row %q", row)
			}
		}
	})
}
