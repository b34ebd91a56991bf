package termfilter

import (
	"strings"
	"testing"
)

func TestAnOverlayUndoesWhatCouldHideItAndBringsItBack(t *testing.T) {
	for _, c := range []struct {
		output, enter, leave string
		needsRedraw          bool
	}{
		{"^H", "^[?1049h^[r", "^[?2004l^[?1049l", false},
		{"^[?2026h^]10;black\a^[8m", "^[?1049h^]110¶^[?2026l^[r", "^]10;black¶^[?2026h^[?1049l^[8m", false},
		{"^[?1049h^[2;9r^[?1000h", "^7^[?1000l^[r", "^[?2004l^[2;9r^[?1000h^8", true},
	} {
		t.Run(c.output, func(t *testing.T) {
			var f Filter
			f.Append(nil, []byte(expand(c.output)))
			o := f.Overlay()
			isRight := strings.HasPrefix(o.Enter, expand(c.enter)) && strings.HasSuffix(o.Leave, expand(c.leave))
			if !isRight || o.NeedsRedraw != c.needsRedraw {
				t.Errorf("got %#v", o)
			}
		})
	}
}

func TestABorrowedTitleIsReturned(t *testing.T) {
	var f Filter
	f.Append(nil, []byte(expand("^]0;before\a")))
	got := f.BorrowTitle("a") + f.BorrowTitle("b") + f.ReturnTitle() + f.ReturnTitle() + f.BorrowTitle("c")
	f.Append(nil, []byte(expand("^]0;since\a")))
	got += f.ReturnTitle()
	if want := expand("^[22;2t^]2;a¶^]2;b¶^[23;2t^[22;2t^]2;c¶^[23;2t^]2;since¶"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestIsMidLine(t *testing.T) {
	for output, want := range map[string]bool{"": false, "a\r\n^[K^[?25l": false, "a\né": true, "\n^[5;9H": true} {
		var f Filter
		f.Append(nil, []byte(expand(output)))
		if f.IsMidLine() != want {
			t.Errorf("after %q: got %v", output, !want)
		}
	}
}
