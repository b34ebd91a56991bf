package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/profile"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// filesUnder returns the files below root whose names have that suffix. It skips hidden directories.
func filesUnder(t *testing.T, root, suffix string) []string {
	t.Helper()
	var paths []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, suffix) {
			paths = append(paths, path)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

// docs returns the text of each page of the manual, by its path.
func docs(t *testing.T) map[string]string {
	t.Helper()
	texts := map[string]string{}
	paths := slices.Concat(filesUnder(t, "../../docs", ".md"), []string{
		"../../README.md", "../../CONTRIBUTING.md", "../../CHANGELOG.md",
	})
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[path] = string(data)
	}
	return texts
}

func TestPoliciesInTheDocsPassCheck(t *testing.T) {
	found := 0
	for doc, text := range docs(t) {
		for _, block := range regexp.MustCompile("(?s)```yaml\n(version: .*?)```").FindAllStringSubmatch(text, -1) {
			// The tests of profiles check theirs.
			if profile.Resembles([]byte(block[1])) {
				continue
			}
			found++
			path := filepath.Join(t.TempDir(), "policy.yaml")
			if err := os.WriteFile(path, []byte(block[1]), 0o600); err != nil {
				t.Fatal(err)
			}
			if c := check(path, rules.Options{ReadBody: proxy.ReadBody}); !c.Valid {
				t.Errorf("%s: %v", doc, c.Errors)
			}
		}
	}
	if found == 0 {
		t.Error("the docs have no policy")
	}
}

func TestTheDocsNameOnlyRealTests(t *testing.T) {
	var all, sources string
	for _, text := range docs(t) {
		all += text
	}
	for _, path := range filesUnder(t, "../..", "_test.go") {
		data, _ := os.ReadFile(path)
		sources += string(data)
	}
	for _, name := range regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(all, -1) {
		if !strings.Contains(sources, "func "+name+"(") {
			t.Errorf("the docs name %s, which is no test", name)
		}
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	texts := docs(t)
	notInAnchor := regexp.MustCompile(`[^\w -]`)
	anchors := map[string]bool{}
	for doc, text := range texts {
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
			words := notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), "")
			anchors[doc+"#"+strings.ReplaceAll(words, " ", "-")] = true
		}
	}
	for doc, text := range texts {
		for _, link := range regexp.MustCompile(`\]\(([^:#)]*)(#[^)]*)?\)`).FindAllStringSubmatch(text, -1) {
			target := doc
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(doc), link[1])
			}
			if _, err := os.Stat(target); err != nil || (link[2] != "" && !anchors[target+link[2]]) {
				t.Errorf("%s links to %s%s", doc, link[1], link[2])
			}
		}
	}
}
