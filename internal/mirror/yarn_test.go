package mirror

import (
	"os"
	"slices"
	"testing"
)

func TestYarnIsAskedOnceAndWhereNoProjectIs(t *testing.T) {
	r := newNPMFixture(t)
	want := func(calls string, urls ...string) {
		t.Helper()
		found, err := CachingFinder(r.path("cache"))("npm")
		r.check(err)
		noted, err := os.ReadFile(r.path("yarn-calls"))
		r.check(err)
		if !slices.Equal(found.URLs, urls) || string(noted) != calls {
			t.Fatalf("got %q after calls in %q, want %q after %q", found.URLs, noted, urls, calls)
		}
	}
	const note = "#!/bin/sh\nprintf %s \"$PWD\" >> \"$HOME/yarn-calls\"\n"
	r.write("bin/yarn", note+"echo https://yarn.test\n")
	want("/", "https://old.test", "https://yarn.test")
	want("/", "https://old.test", "https://yarn.test")
	r.write(".yarnrc", "registry x\n")
	want("//", "https://old.test", "https://yarn.test")
	// Later versions have no such setting.
	r.write("bin/yarn", note+"exit 1\n")
	want("///", "https://old.test")
	want("///", "https://old.test")
}
