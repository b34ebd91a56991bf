package profile

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/dotenv"
)

func TestTheBuiltInProfilesAreValid(t *testing.T) {
	for _, name := range Names() {
		if p, err := BuiltIn(name); err != nil || len(p.Presets) == 0 {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := BuiltIn("cluade"); err == nil || !strings.Contains(err.Error(), "claude, codex, gemini") {
		t.Errorf("got %v", err)
	}
}

// TestTheDocumentedExample reads the reference's first profile, in each way that an editor may save it.
func TestTheDocumentedExample(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/profiles.md")
	if err != nil {
		t.Fatal(err)
	}
	_, text, _ := strings.Cut(string(page), "```yaml\n")
	text, _, _ = strings.Cut(text, "```")
	want, err := Parse("p", []byte(text))
	if err != nil || !Resembles([]byte(text)) {
		t.Fatal(err)
	}
	for _, data := range [][]byte{
		[]byte("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")),
		dotenv.EncodeLike([]byte{0xfe, 0xff}, text),
	} {
		if got, err := Parse("p", data); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

func TestErrorsInAProfile(t *testing.T) {
	for text, want := range map[string]string{
		"":                                             "version: 1",
		"copy: [~/a]":                                  "version",
		"version: 2":                                   "p:1:10: this Exeat does not read that version",
		"version: 1\ncopi: [~/a]":                      "p:2:1: unknown key",
		"version: 1\ncopy: [/etc/passwd]":              "below the home",
		"version: 1\ncopy: [~/../other]":               "below the home",
		"version: 1\nkeep: [~/]":                       "below the home",
		"version: 1\nkeep: [~/a*]":                     "star",
		"version: 1\ncopy: [~/*/a]":                    "star",
		"version: 1\npresets: [nmp]":                   "npm",
		"version: 1\npresets: [a.example]":             "into a policy",
		"version: 1\nargs: [-v]":                       "command",
		"version: 1\nenv: {A B: c}":                    "variable's name",
		"version: 1\nlocations: {~/a: /b}":             "starts with a variable",
		"version: 1\nsettings: {~/a.ini: }":            "ends in .json",
		"version: 1\nsettings: {~/a.json: {set: [1]}}": "keys with their values",
	} {
		if _, err := Parse("p", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, name := range Names() {
		data, _ := builtIn.ReadFile("profiles/" + name + ".yaml")
		f.Add(data)
	}
	f.Add([]byte("- ["))
	f.Fuzz(func(t *testing.T, data []byte) {
		Resembles(data)
		p, err := Parse("p", data)
		if err != nil {
			return
		}
		for _, path := range append(p.Copy, p.Keep...) {
			if strings.HasPrefix(path, "/") || strings.Contains("/"+path+"/", "/../") {
				t.Errorf("%q leaves the home", path)
			}
		}
	})
}
