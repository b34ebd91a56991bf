package tree

import (
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/dotenv"
)

func parse(t *testing.T, text string) Tree {
	t.Helper()
	parsed, err := JSON.Decode([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for format, text := range map[Format]string{
		JSON:   "// mine\n{\"a\": \"é\", /* b */\n}\n// the end",
		TOML:   "# mine\na = 'é'\n",
		Dotenv: "# mine\nexport a=\"é\"\n",
	} {
		for name, data := range map[string][]byte{
			"plain":  []byte(text),
			"BOM":    []byte("\ufeff" + text),
			"CRLF":   []byte(strings.ReplaceAll(text, "\n", "\r\n")),
			"UTF-16": dotenv.EncodeLike([]byte{0xff, 0xfe}, text),
		} {
			if got, err := format.Decode(data); err != nil || !reflect.DeepEqual(got, Tree{"a": "é"}) {
				t.Errorf("%s, %s: got %v, %v", format, name, got, err)
			}
		}
	}
}

func TestADamagedFileIsNotQuoted(t *testing.T) {
	for _, c := range []struct {
		format Format
		text   string
	}{
		{JSON, `{"token": sesame}`},
		{JSON, `["sesame"]`},
		{JSON, "null"},
		{JSON, strings.Repeat("[", 1<<20)},
		{JSON, strings.Repeat(`{"a":`, 100) + "1" + strings.Repeat("}", 100)},
		{TOML, "token = sesame"},
		{TOML, "sesame = 1\nsesame = 2"},
		{Dotenv, "TOKEN='sesame"},
	} {
		if _, err := c.format.Decode([]byte(c.text)); err == nil || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%.30q: got %v", c.text, err)
		}
	}
}

func TestValuesKeepTheirTypes(t *testing.T) {
	own, err := TOML.Decode([]byte("big = 9007199254740993\nratio = 1.0\nday = 2026-01-02\n[[rule]]\n'a.b' = true\n"))
	if err != nil {
		t.Fatal(err)
	}
	data, err := TOML.Encode(Overlay(own, parse(t, `{"limit": 5}`)))
	const want = "big = 9007199254740993\nday = 2026-01-02\nlimit = 5\nratio = 1.0\n\n[[rule]]\n'a.b' = true\n"
	if err != nil || string(data) != want {
		t.Errorf("got %q, %v", data, err)
	}
}

func TestVariablesKeepTheirText(t *testing.T) {
	const text = "ACCOUNT='0123'\nGREETING='hi! $name'\nOWNER=\"it's me\"\n"
	own, err := Dotenv.Decode([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	if data, err := Dotenv.Encode(own); err != nil || string(data) != text {
		t.Errorf("got %q, %v", data, err)
	}
}

func TestApplyChangesKeepsWhatOthersChanged(t *testing.T) {
	before := parse(t, `{"a": 1, "b": 1, "gone": 1, "deep": {"x": 1, "y": 1}}`)
	after := parse(t, `{"a": 2, "b": 1, "new": 2, "deep": {"x": 2, "y": 1}}`)
	target := parse(t, `{"a": 3, "b": 3, "gone": 1, "own": 3, "deep": {"x": 1, "y": 3}}`)
	want := parse(t, `{"a": 2, "b": 3, "new": 2, "own": 3, "deep": {"x": 2, "y": 3}}`)
	if got := ApplyChanges(target, before, after); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestPickTakesADirectoryAsItIs(t *testing.T) {
	all := parse(t, `{"p": {"/a*": {"hasX": 1, "other": 1}, "/ab": {"hasX": 2}}}`)
	got := Pick(all, []Path{{"p", "/a*", "has*"}, {"p", "/a?"}, {"q", "*"}})
	if want := parse(t, `{"p": {"/a*": {"hasX": 1}}}`); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

// A sandbox chooses how many keys there are, and Exeat picks from them before it exits.
func TestPickDoesNotCopyItsResultForEachKey(t *testing.T) {
	const size = 500
	projects := Tree{}
	for i := range size {
		projects[strconv.Itoa(i)] = Tree{"a": 1, "b": 2}
	}
	var got Tree
	allocations := testing.AllocsPerRun(1, func() { got = Pick(projects, []Path{{"*", "a"}, {"*", "b"}}) })
	if !reflect.DeepEqual(got, projects) || allocations > 100*size {
		t.Errorf("got %d keys with %v allocations", len(got), allocations)
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{`{"a": [1, {"b": null}]} // c`, "[a.b]\nc = [1, 'd']", "A=b\n", `[{"a": "b"}]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if list, err := DecodeList(data, "a"); err == nil {
			if _, err := EncodeList(list); err != nil {
				t.Errorf("a list that was read cannot be written: %v", err)
			}
		}
		for _, format := range []Format{JSON, TOML, Dotenv} {
			decoded, err := format.Decode(data)
			if err != nil {
				continue
			}
			if _, err := format.Encode(Overlay(decoded)); err != nil {
				t.Errorf("%s that was read cannot be written: %v", format, err)
			}
		}
	})
}
