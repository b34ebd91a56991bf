package inifile

import (
	"slices"
	"strings"
	"testing"
)

var samples = map[string]struct {
	parse func(string) []Entry
	text  string
	want  []Entry
}{
	"npm": {
		NPM,
		"; note\n# a=b\n ignore-scripts\n@a:registry = https://a.test/ ; ours\n" +
			"//a.test/:_auth=\"YQ==\"\nk=a\\#b\n[s]\nx=1",
		[]Entry{
			{"", "ignore-scripts", "true"}, {"", "@a:registry", "https://a.test/"}, {"", "//a.test/:_auth", "YQ=="},
			{"", "k", "a#b"}, {"s", "x", "1"},
		},
	},
	"Yarn": {
		Yarn,
		"# note\n\"@a:registry\" \"https://a.test/\" # ours\n--install.ignore-scripts\ttrue\nenv:\n  A b\n",
		[]Entry{{"", "@a:registry", "https://a.test/"}, {"", "--install.ignore-scripts", "true"}, {"", "env", ""}},
	},
	"pip": {
		Pip,
		"[global]\nIndex_URL: https://a.test/\n" +
			"extra-index-url =\n  https://b.test\n  # no\n  https://c.test\n[x]\n a=1",
		[]Entry{
			{"global", "index-url", "https://a.test/"}, {"global", "extra-index-url", "https://b.test https://c.test"},
			{"x", "a", "1"},
		},
	},
}

func TestEachFormatIsReadWithEitherLineEnd(t *testing.T) {
	for name, sample := range samples {
		t.Run(name, func(t *testing.T) {
			for _, end := range []string{"\n", "\r\n"} {
				if got := sample.parse(strings.ReplaceAll(sample.text, "\n", end)); !slices.Equal(got, sample.want) {
					t.Errorf("got %q, want %q", got, sample.want)
				}
			}
		})
	}
}

// FuzzEntries checks that a comment before any text changes nothing.
func FuzzEntries(f *testing.F) {
	for _, sample := range samples {
		f.Add(sample.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for name, sample := range samples {
			if !slices.Equal(sample.parse(text), sample.parse("# a = b\r\n"+text)) {
				t.Errorf("a comment changes how %s reads %q", name, text)
			}
		}
	})
}
