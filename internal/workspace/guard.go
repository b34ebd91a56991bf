//go:build linux

package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/gitconfig"
)

// This file has the Guard, which takes one run through its stages: Begin, MakeCopies,
// SeparateHardLinks, Watch, Finish and Close.

// Options say what a guard watches.
type Options struct {
	// State is the state directory.
	State string
	// Dir is the working directory, and Home the user's.
	Dir, Home string
	Git       gitconfig.Git
	// Settings returns the settings that the user's git uses in the working directory.
	Settings func() []gitconfig.Setting
	// Writable and Readable are the shares, without symbolic links.
	Writable, Readable []string
	// Repository is that of the working directory, if it is shared.
	Repository Repository
	// MayHoldKeys picks the names for [Guard.KeyFiles]. It may be nil.
	MayHoldKeys func(name string) bool
}

// A Guard watches the shares of one run. Its methods are called in the order in which they are declared here.
type Guard struct {
	*checker
	// IgnoresUnsigned leaves out the notice that new commits are not signed.
	IgnoresUnsigned bool

	options Options
	runLock *flock.Flock // on the run's directory, for as long as this process lives
	redact  func(string) string
	// head is the commit that the working directory was at.
	head string
	// index is the stamp that the repository's index had.
	index stamp

	watchdog *watchdog
	stop     context.CancelFunc
	checking sync.WaitGroup
	// closing has work that only Close waits for.
	closing sync.WaitGroup
}

// Begin records the shares as they are, before the command starts. The caller must close the guard.
func Begin(o Options) (*Guard, error) {
	if err := os.MkdirAll(o.State, 0o700); err != nil {
		return nil, err
	}
	var err error
	o.State, err = filepath.Abs(o.State)
	if err != nil {
		return nil, err
	}
	o.State = realPath("/", o.State)
	owner, err := makeRunDir(o.State)
	if err != nil {
		return nil, fmt.Errorf("cannot keep the state of the shares: %w", err)
	}
	keptName := time.Now().Format("2006-01-02T150405-") + strings.ToLower(rand.Text()[:6])
	r := &runRecord{
		Git:     o.Git,
		RunDir:  owner.Path(),
		Dir:     o.Dir,
		Roots:   outermost(o.Writable),
		KeptDir: filepath.Join(o.State, "kept", keptName),
		Covered: map[string]identity{},
	}
	g := &Guard{checker: newChecker(r, o.nameTest(newNameTest())), options: o, runLock: owner}
	g.index = g.indexStamp()
	var starting sync.WaitGroup
	var settings []gitconfig.Setting
	starting.Go(func() { settings = slices.Concat(o.Settings(), g.addOuterTrees()) })
	if top := o.Repository.Top; top != "" && !WithinAny(top, r.Roots) {
		starting.Go(func() { g.head = g.readHead() })
	}
	g.firstScan()
	starting.Wait()
	files := g.takeBaseline(o.Home, settings)
	g.inheritBaselines(o.State, files)
	g.prepare()
	g.oldDirs = map[string]bool{}
	g.tree.walk(func(d *directory) bool {
		g.oldDirs[d.path] = true
		return true
	})
	return g, nil
}

// firstScan reads the shares' directories with the help of the cache, and updates that in the background.
func (g *Guard) firstScan() {
	cache := treeCachePath(g.options.State, g.Roots)
	g.tree.load(cache)
	g.tree.findsHardLinks = true
	g.tree.scan()
	reads := g.tree.reads.Load()
	slog.Debug("scanned the writable shares", "directories_read", reads)
	if reads+g.tree.stats.Load()/statsPerRead < minCachedReads {
		return
	}
	snapshot := g.tree.snapshot()
	g.closing.Go(func() {
		if err := storeTree(cache, snapshot); err != nil {
			slog.Debug("cannot cache the shares' directories, so the next start is slower", "error", err)
		}
	})
}

// addOuterTrees finds the repositories that have a share as a subdirectory. It returns their settings,
// which may name files in the share.
func (g *Guard) addOuterTrees() []gitconfig.Setting {
	var settings []gitconfig.Setting
	for _, root := range g.Roots {
		outer, ok := FindRepository(g.Git, filepath.Dir(root))
		if !ok || outer.Top == "" || slices.Contains(g.OuterTrees, outer.Top) {
			continue
		}
		g.OuterTrees = append(g.OuterTrees, outer.Top)
		more, _ := g.Git.Effective(outer.Top) // Git uses nothing of a configuration that it cannot parse.
		settings = append(settings, more...)
	}
	return settings
}

// nameTest extends a tree's test for notable names to those of key files.
func (o Options) nameTest(isNotable func(name []byte) bool) func(name []byte) bool {
	if o.MayHoldKeys == nil {
		return isNotable
	}
	return func(name []byte) bool { return isNotable(name) || o.MayHoldKeys(string(name)) }
}

// KeyFiles lists the regular files in the shares whose names pass [Options.MayHoldKeys],
// but for those of dependencies.
func (g *Guard) KeyFiles() []string {
	if g.options.MayHoldKeys == nil {
		return nil
	}
	readable := newTree(g.options.Readable, g.options.nameTest(func([]byte) bool { return false }))
	readable.skips = func(d *directory) bool {
		return d.holdsDependencies() || d.name() == ".git" || slices.Contains(g.Roots, d.path)
	}
	readable.scan()
	var files []string
	for _, t := range []*tree{g.tree, readable} {
		t.walk(func(d *directory) bool {
			for _, e := range d.notable {
				if e.Kind == unix.DT_REG && g.options.MayHoldKeys(e.Name) {
					files = append(files, d.path+"/"+e.Name)
				}
			}
			return !d.holdsDependencies() && !isGitDir(d)
		})
	}
	for _, share := range slices.Concat(g.Roots, g.options.Readable) {
		if info, err := os.Lstat(share); err == nil && info.Mode().IsRegular() && g.options.MayHoldKeys(info.Name()) {
			files = append(files, share)
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// TopSettings lists the settings files at the top of the shares. The caller can make those that git does not
// track read-only, so that they are not unsafe even for the moment until the next check.
func (g *Guard) TopSettings() []string {
	var paths []string
	for _, root := range g.Roots {
		for _, file := range projectFiles {
			path := root + "/" + file.path
			if file.role == roleSettings && g.Baseline[path].isText() {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// Cover tells the guard that a mount keeps the sandbox from writing a file.
func (g *Guard) Cover(path string) { g.cover(path) }

// CopiesDir is the directory that holds the private copies.
func (g *Guard) CopiesDir() string { return filepath.Join(g.RunDir, copiesDir) }

// MakeCopies makes a private copy for each git directory, and stores the record. The function redact replaces
// the secrets in a text.
func (g *Guard) MakeCopies(gitDirs []string, redact func(string) string) ([]Copy, error) {
	g.redact = redact
	var copies []Copy
	for _, gitDir := range gitDirs {
		made, err := g.makeCopy(gitDir, redact)
		if err != nil {
			return nil, fmt.Errorf("cannot copy the configuration of %s: %w", gitDir, err)
		}
		copies = append(copies, made)
	}
	if err := g.save(); err != nil {
		return nil, fmt.Errorf("cannot keep the state of the shares: %w", err)
	}
	return copies, nil
}

// Watch starts the periodic checks, and the watchdog that makes the last one if this process is killed. The
// PID init is that of the sandbox's first process. The function onWorktree is called once for each linked
// worktree that exists on the host.
func (g *Guard) Watch(init int, onWorktree func(top string)) (err error) {
	g.watchdog, err = startWatchdog(g.RunDir, init)
	if err != nil {
		return fmt.Errorf("cannot start the process that checks the shares after a crash: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	knownWorktrees := map[string]bool{}
	afterCheck := func() { g.followHost(knownWorktrees, onWorktree) }
	g.checking.Go(func() {
		if sleep(ctx, firstCheckDelay) {
			w := newWatcher()
			g.watch(ctx, w, afterCheck)
			g.closing.Go(w.close)
		}
	})
	return nil
}

// followHost passes on to the sandbox what the user has changed outside: the real configuration, and the
// worktrees that are not in known.
func (g *Guard) followHost(known map[string]bool, onWorktree func(top string)) {
	for i, private := range g.Copies {
		isRefreshed := g.refreshCopy(i, g.redact)
		if isRefreshed {
			if err := g.save(); err != nil {
				// With an older record, a recovery would only report the user's changes as the sandbox's.
				slog.Debug("cannot update the record of the shares", "error", err)
			}
		}
		for _, worktree := range Worktrees(private.GitDir) {
			if worktree.Exists && !known[worktree.Top] {
				known[worktree.Top] = true
				onWorktree(worktree.Top)
			}
		}
	}
}

// Finish must be called when the sandbox is gone. It saves the work in the private file systems, copies back
// what is harmless, disarms the rest, and returns the notices for the user.
func (g *Guard) Finish(systems []PrivateFS) []string {
	g.stop()
	g.checking.Wait()
	g.saveWork(systems)
	newTips := g.finish()
	g.reportRepository(newTips)
	return g.report.lines()
}

// finish makes the last check and copies the private copies back. The watchdog can do this part of
// [Guard.Finish] too. It returns the tips that are new.
func (c *checker) finish() (newTips []string) {
	last := c.checkToEnd()
	for i := range c.Copies {
		c.copyBack(i)
	}
	return c.reportCommits(last)
}

// Close removes what the guard has stored. If the command has run, Finish must come first.
func (g *Guard) Close() error {
	if g.stop != nil {
		g.stop()
	}
	g.checking.Wait()
	// Without the record, nobody takes the run for one that was killed.
	err := os.Remove(filepath.Join(g.RunDir, recordFile))
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	g.watchdog.kill()
	removeErr := removeAll(g.RunDir)
	err = errors.Join(err, removeErr, g.runLock.Close())
	g.closing.Wait()
	return err
}
