package preset

import (
	"strings"
	"testing"
)

const earlier = `service:
  deny:
    # About a,
    # at length.
    - GET /a
    - rule: GET /b
      json: {x: y}
    - rule:
        GET /a/c
  files:
    config: |
      one

      two

tests:
  - last
`

func TestInclude(t *testing.T) {
	for arguments, want := range map[string]string{
		"deny": "    # About a,\n    # at length.\n    - GET /a\n    - rule: GET /b\n      json: {x: y}\n" +
			"    - rule:\n        GET /a/c\n",
		"deny /a /z":             "    # About a,\n    # at length.\n    - GET /z\n    - rule:\n        GET /z/c\n",
		"deny /b":                "    - rule: GET /b\n      json: {x: y}\n",
		"files":                  "    config: |\n      one\n\n      two\n",
		"service/deny !/a !json": "    - rule: GET /b\n      json: {x: y}\n    - rule:\n        GET /a/c\n",
		"tests":                  "  - last\n",
	} {
		t.Run(arguments, func(t *testing.T) {
			got := withIncludes("before\n  #include x@1 "+arguments+"\nafter\n", func(string) string { return earlier })
			if got != "before\n"+want+"after\n" {
				t.Errorf("got:\n%s", got)
			}
		})
	}
}

// An #include that found nothing would silently drop deny rules.
func TestEveryIncludeOfThePresetsFindsEntries(t *testing.T) {
	for _, p := range All() {
		for line := range strings.Lines(readFile(p.String())) {
			if strings.Contains(line, includeMark) && withIncludes(line, readFile) == "" {
				t.Errorf("%s: %q stands for nothing", p, line)
			}
		}
		if strings.Contains(p.Text, includeMark) {
			t.Errorf("%s has an #include that was not replaced", p)
		}
	}
}
