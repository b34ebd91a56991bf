//go:build linux

package workspace

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// link gives a file more names. All paths are below top.
func link(t *testing.T, top, file string, names ...string) {
	t.Helper()
	if !exists(top, file) {
		write(t, top+"/"+file, "original")
	}
	for _, name := range names {
		must(t, os.MkdirAll(filepath.Dir(top+"/"+name), 0o700))
		must(t, os.Link(top+"/"+file, top+"/"+name))
	}
}

func statOf(t *testing.T, path string) (info unix.Stat_t) {
	t.Helper()
	must(t, unix.Lstat(path, &info))
	return info
}

// scanShare scans top/share, with the help of a cache if there is one.
func scanShare(top string) *tree {
	tr := newTree([]string{top + "/share"}, newNameTest())
	tr.load(top + "/cache")
	tr.findsHardLinks = true
	tr.scan()
	return tr
}

func separate(tr *tree) ([]string, error) {
	return tr.separateHardLinks(func(path string) bool { return !strings.HasSuffix(path, "covered") }, func(string) {})
}

func TestOnlyFilesWithLinksElsewhereAreCopied(t *testing.T) {
	top := t.TempDir()
	link(t, top, "store/a", "share/x/a", "share/y/a")
	link(t, top, "share/built", "share/x/built")
	link(t, top, "share/covered", "share/alias")
	must(t, os.Chmod(top+"/store/a", 0o555))
	must(t, os.Chtimes(top+"/store/a", time.Time{}, time.Unix(1000, 1)))
	must(t, os.Chmod(top+"/share/x", 0o500))
	t.Cleanup(func() { must(t, os.Chmod(top+"/share/x", 0o700)) })
	built := statOf(t, top+"/share/built")
	covered := statOf(t, top+"/share/covered")

	_, err := separate(scanShare(top))
	must(t, err)
	stored := statOf(t, top+"/store/a")
	copied := statOf(t, top+"/share/x/a")
	if stored.Nlink != 1 || copied.Ino != statOf(t, top+"/share/y/a").Ino {
		t.Errorf("the store's file has %d links, and the copy %d", stored.Nlink, copied.Nlink)
	}
	if copied.Mode != stored.Mode || copied.Mtim != stored.Mtim || readLine(top+"/share/x/a") != "original" {
		t.Errorf("the copy is %+v, of %+v", copied, stored)
	}
	if statOf(t, top+"/share/built").Ctim != built.Ctim || statOf(t, top+"/share/x").Mode&0o777 != 0o500 {
		t.Error("something else has changed")
	}
	if now := statOf(t, top+"/share/covered"); now.Ino != covered.Ino || now.Nlink != 1 {
		t.Errorf("the covered file is %+v", now)
	}
	if again, err := separate(scanShare(top)); err != nil || len(again) > 0 {
		t.Errorf("the next run copies %q: %v", again, err)
	}
}

func TestCopyingFollowsNoLinkAndMissesNoRenamedFile(t *testing.T) {
	top := t.TempDir()
	link(t, top, "store/a", "share/dir/a")
	link(t, top, "store/b", "share/b")
	write(t, top+"/secret", "secret")
	stored := statOf(t, top+"/store/a")
	tr := scanShare(top)
	must(t, os.Rename(top+"/share/dir", top+"/share/moved"))
	must(t, os.Symlink("../store", top+"/share/dir"))
	must(t, os.Rename(top+"/share/b", top+"/share/c"))
	must(t, os.Symlink("../secret", top+"/share/b"))

	_, err := separate(tr)
	must(t, err)
	now := statOf(t, top+"/store/a")
	if now.Ino != stored.Ino || now.Nlink != 1 || statOf(t, top+"/store/b").Nlink != 1 {
		t.Error("the store has changed, or is still linked")
	}
	if !readVersion(top + "/share/b").isLink() {
		t.Error("the symbolic link has been replaced")
	}
}

func TestAFailedCopyLeavesTheFile(t *testing.T) {
	top := t.TempDir()
	link(t, top, "store/a", "share/a")
	must(t, os.Chmod(top+"/store/a", 0o700|os.ModeSetuid))
	tr := scanShare(top)
	files := tr.linkedElsewhere(func(string) bool { return true })
	_, err := separate(tr)
	if err == nil || len(listDir(top+"/share")) != 1 || statOf(t, top+"/share/a").Nlink != 2 {
		t.Errorf("got %v, and %v", err, listDir(top+"/share"))
	}

	must(t, checkSpace(files))
	files[0].size = 1 << 62
	if err := checkSpace(files); err == nil || !strings.Contains(err.Error(), "MiB free") {
		t.Errorf("got %v", err)
	}
}

func TestACachedTreeExaminesOnlyGitsObjectsAgain(t *testing.T) {
	top := t.TempDir()
	write(t, top+"/share/.git/objects/pack/a", "")
	write(t, top+"/share/src/a", "")
	first := scanShare(top)
	// As if the scan had come some seconds later.
	first.walk(func(d *directory) bool {
		d.isStable = true
		return true
	})
	must(t, storeTree(top+"/trees/one", first.snapshot()))
	must(t, os.Rename(top+"/trees/one", top+"/cache"))
	link(t, top, "share/.git/objects/pack/a", "clone/a")

	second := scanShare(top)
	if stats := second.stats.Load(); stats != 1 {
		t.Errorf("%d files were examined", stats)
	}
	_, err := separate(second)
	must(t, err)
	if statOf(t, top+"/clone/a").Nlink != 1 {
		t.Error("the clone is still linked")
	}
}
