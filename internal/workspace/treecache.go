//go:build linux

package workspace

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// This file caches a tree between runs. Reading every directory of a large share takes five times as long as
// looking at their stamps, so the next run reads only what has changed. Each stamp is still compared, so a
// stale or missing cache costs time and nothing else. The one change that no directory's stamp shows is a new
// hard link from elsewhere to a file in it. Git makes those, so its objects are never cached.

const (
	// minCachedReads is how many directories a first scan must have read for its tree to be worth storing.
	minCachedReads = 1000
	// statsPerRead is how many files can be examined in the time that it takes to read a directory.
	statsPerRead   = 5
	maxCachedTrees = 16
)

// A cachedDirectory is a directory as it is stored. Those below it follow it in the list.
type cachedDirectory struct {
	Name     string
	Stamp    stamp // zero unless it was stable
	Children int
	Notable  []entry
	Links    []string
}

// treeCachePath returns the cache file for some shares. Each build of the program has its own, since its
// notable names may differ.
func treeCachePath(state string, roots []string) string {
	var program unix.Stat_t
	_ = unix.Stat("/proc/self/exe", &program) // Without it there is no sandbox either.
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %v", roots, stampOf(&program)))
	return filepath.Join(runsDir(state), treesDir, fmt.Sprintf("%x", digest[:16]))
}

// load fills a new tree from a cache, if there is a sound one.
func (t *tree) load(path string) {
	data, err := os.ReadFile(path)
	var list []cachedDirectory
	if err != nil || gob.NewDecoder(bytes.NewReader(data)).Decode(&list) != nil {
		return
	}
	var fill func(d *directory)
	fill = func(d *directory) {
		cached := list[0]
		list = list[1:]
		for range cached.Children {
			if len(list) == 0 {
				return
			}
			child := &directory{path: d.path + "/" + list[0].Name}
			d.children = append(d.children, child)
			fill(child)
		}
		d.stamp = cached.Stamp
		d.isStable = cached.Stamp != stamp{}
		d.notable = cached.Notable
		d.links = cached.Links
	}
	for _, root := range t.roots {
		if len(list) > 0 {
			fill(root)
		}
	}
}

// snapshot returns the tree in the form that is stored.
func (t *tree) snapshot() []cachedDirectory {
	var list []cachedDirectory
	isObjects := map[string]bool{}
	t.walk(func(d *directory) bool {
		if isGitDir(d) {
			isObjects[d.path+"/objects"] = true
		}
		cached := cachedDirectory{Name: d.name(), Children: len(d.children), Notable: d.notable, Links: d.links}
		if d.isStable && !isObjects[filepath.Dir(d.path)] {
			cached.Stamp = d.stamp
		}
		list = append(list, cached)
		return true
	})
	return list
}

// storeTree writes a cache, and removes the oldest past maxCachedTrees.
func storeTree(path string, list []cachedDirectory) error {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(list); err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, data.Bytes(), 0o600, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	modified := func(entry os.DirEntry) (at time.Time) {
		if info, err := entry.Info(); err == nil {
			at = info.ModTime()
		}
		return at
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return modified(b).Compare(modified(a)) })
	for _, entry := range entries[min(len(entries), maxCachedTrees):] {
		_ = os.Remove(filepath.Join(dir, entry.Name())) // Another run may have been faster.
	}
	return err
}
