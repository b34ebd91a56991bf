package termkeys

import (
	"slices"
	"strings"
	"testing"
	"time"
)

const hotkey Key = 0x1d

// expand lets the tables write ESC as ^ and the hotkey's byte as ¤.
var expand = strings.NewReplacer("^", "\x1b", "¤", "\x1d").Replace

// decode passes input through a decoder in pieces of a size, and returns the keys and all the events' bytes.
func decode(input string, size int) (keys []Key, passed string) {
	var d Decoder
	var events []Event
	for piece := range slices.Chunk([]byte(input), size) {
		events = append(events, d.Decode(piece, time.Time{})...)
	}
	var all []byte
	for _, e := range append(events, d.Flush()...) {
		all = append(all, e.Bytes...)
		if e.Kind == Press {
			keys = append(keys, e.Key)
		}
	}
	return keys, string(all)
}

var inputs = map[string]struct {
	input string
	keys  []Key
}{
	"plain":               {"y¤\r^", []Key{'y', hotkey, Enter, Escape}},
	"kitty":               {"^[93;5u^[93;5:1u^[93;133u^[121u^[13u", []Key{hotkey, hotkey, hotkey, 'y', Enter}},
	"kitty's layouts":     {"^[1098::93;5u^[53;5u^[54:94;6u", []Key{hotkey, hotkey, 0x1e}},
	"repeat and release":  {"^[93;5:2u^[93;5:3u^[1;1:3A", nil},
	"other modifiers":     {"^[93;7u^[93;3u^[99;6u^y", nil},
	"modifyOtherKeys":     {"^[27;5;93~^[27;5;99~", []Key{hotkey, CtrlC}},
	"win32":               {"^[221;27;29;1;8;1_^[221;27;29;0;8;1_", []Key{hotkey}},
	"movement":            {"^[A^OB^[1;1C^[5~^[6~", []Key{Up, Down, Right, PageUp, PageDown}},
	"paste":               {"^[200~¤y\r^[93;5u^^[201~n", []Key{'n'}},
	"replies":             {"^[93;5R^[?93;5u^[?2026;2$y^[0n^[8;93;5t^[>27;5;93c", nil},
	"strings":             {"^]11;rgb:y/y/y\a^P>|yterm^\\^_Gi=1;OK^\\", nil},
	"mouse":               {"^[M y¤^[M¤\r^^[<0;93;5M^[32;93;5M^[I", nil},
	"after Alt-] or so":   {"^]¤^[¤^¤^O¤^P^[93;5u", []Key{hotkey, hotkey, hotkey, hotkey, hotkey}},
	"an endless sequence": {"^[93;5" + strings.Repeat(";", 500) + "u", nil},
}

func TestDecode(t *testing.T) {
	for name, c := range inputs {
		t.Run(name, func(t *testing.T) {
			for _, size := range []int{1, 2, 4096} {
				keys, passed := decode(expand(c.input), size)
				if !slices.Equal(keys, c.keys) || passed != expand(c.input) {
					t.Errorf("in pieces of %d: keys %q, want %q; passed %q", size, keys, c.keys, passed)
				}
			}
		})
	}
}

func TestAPauseWithinASequence(t *testing.T) {
	for _, c := range []struct {
		before, after string
		pause         time.Duration
		isKey         bool
	}{
		{"^", "y", time.Second, true},
		{"^[?2026;2$", "y", time.Second, false},
		{"^[20", "0~¤", time.Second, false},
		{"^[200~never ended", "¤", time.Minute, true},
	} {
		t.Run(c.before, func(t *testing.T) {
			var d Decoder
			start := time.Now()
			d.Decode([]byte(expand(c.before)), start)
			d.Flush()
			events := d.Decode([]byte(expand(c.after)), start.Add(c.pause))
			if slices.ContainsFunc(events, func(e Event) bool { return e.Kind == Press }) != c.isKey {
				t.Errorf("the rest gave %v", events)
			}
		})
	}
}

func TestParseHotkey(t *testing.T) {
	if key, err := ParseHotkey("CTRL-]"); key != hotkey || key.ControlName() != "Ctrl-]" || err != nil {
		t.Errorf("got %q, %v", key, err)
	}
	for _, name := range []string{"", "]", "ctrl-", "ctrl-c", "ctrl-m", "ctrl-[", "ctrl-g", "ctrl-ab"} {
		if _, err := ParseHotkey(name); err == nil {
			t.Errorf("%q is accepted", name)
		}
	}
}

func FuzzDecoder(f *testing.F) {
	for _, c := range inputs {
		f.Add(expand(c.input), uint8(2))
	}
	f.Fuzz(func(t *testing.T, input string, size uint8) {
		whole, passed := decode(input, len(input)+1)
		pieces, passedInPieces := decode(input, int(size)+1)
		if passed != input || passedInPieces != input || !slices.Equal(whole, pieces) {
			t.Fatalf("whole: %q and %q, in pieces: %q and %q", whole, passed, pieces, passedInPieces)
		}
		pasted, _ := decode(expand("^[200~")+input, int(size)+1)
		if len(pasted) > 0 && !strings.Contains(input, pasteEnd) {
			t.Fatalf("a paste has the keys %q", pasted)
		}
	})
}
