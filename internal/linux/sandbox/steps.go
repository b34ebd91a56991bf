//go:build linux

package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file turns a Layout into the list of steps from which PID 1 builds the root file system.

// FilesDir is where the gateway's files appear in a sandbox.
const FilesDir = "/run/exeat"

// systemDirs are shared read-only, where they exist.
var systemDirs = []string{
	"/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt",
	"/nix/store", "/gnu/store", "/var/lib/ca-certificates",
}

// A step puts one thing into the sandbox's root.
type step struct {
	Kind stepKind
	Path string // free of symbolic links

	Source   string
	Writable bool
	// Pins are entries below Path that cannot be renamed or removed.
	Pins []string
	// AsOwner says that the sandbox is to have the access of the source's owner.
	AsOwner bool
	// Sent says that the gateway opens the source's tree, and sends its descriptor.
	Sent    bool
	Content []byte
	// Text is the index of the text that stands for Content on the way to PID 1.
	Text int
	// Replace says that a stepHomeFile replaces an existing file.
	Replace bool
	// IsProgram makes a stepHomeFile executable.
	IsProgram bool
	// IsPrivate marks the file systems of [privateMounts].
	IsPrivate bool
	// Renew says that the step covers a file which the host can replace, so that renewCovers must watch it.
	Renew bool

	tree int // a descriptor with the source mounted
}

type stepKind int

const (
	stepBind          stepKind = iota // a bind mount of Source, a path of the host
	stepDevice                        // the same, for a device
	stepSymlink                       // a symbolic link to Source
	stepDirectory                     // an empty directory
	stepTmpfs                         // an empty, writable tmpfs
	stepTempDir                       // the same, with the mode of /tmp
	stepDevpts                        // a new devpts
	stepFile                          // a read-only file with Content, even over another file
	stepHomeFile                      // a writable file with Content, unless one exists and Replace is not set
	stepReadOnly                      // a read-only mount of Path over itself
	stepReadOnlyTmpfs                 // a tmpfs that becomes read-only once the steps below it are done
	stepEmptyDir                      // an empty, read-only directory over another
	stepSymlinkCover                  // a symbolic link to Source, mounted over a file
	stepBindInside                    // a bind mount of Source, a path in the sandbox
)

// A builder turns a Layout into steps.
type builder struct {
	*Layout
	steps  []step
	covers covers
	// omitted paths are left out of what is shared read-only.
	omitted []string
	// dropsRoot says that root starts the sandbox, which then runs as the ephemeral user.
	dropsRoot bool
}

// buildSteps lists the steps. Each comes after those for the directories above it, and after those that it is
// to cover. With asRoot, the kernel takes the sandbox for the owner of root's files, so the private ones must
// be left out.
func (s *Sandbox) buildSteps(files map[string][]byte, c covers, asRoot bool) []step {
	l := s.layout
	b := &builder{
		Layout:    l,
		covers:    c,
		omitted:   slices.Concat(l.secrets, l.unshared),
		dropsRoot: os.Geteuid() == 0 && !asRoot,
	}
	b.rebuildObstructingDirs(files)
	systemLinks := b.addSystem(asRoot)
	b.addPrivateDirs()
	shareLinks := b.addShares()
	b.makeParentReadOnly()
	b.addToolchains(s.tools.roots, asRoot)
	b.addLinks(slices.Concat(systemLinks, l.home.links, shareLinks, s.tools.links))
	b.furnish(s.extras)
	b.addReadOnlyFiles(files)
	b.addHomeFiles(s.home)
	depth := func(s step) int { return strings.Count(s.Path, "/") }
	slices.SortStableFunc(b.steps, func(x, y step) int { return cmp.Compare(depth(x), depth(y)) })
	// The covers come last, since some have their source in the sandbox.
	for _, cover := range b.covers.steps {
		if b.isVisible(cover.Path) {
			cover.Renew = cover.Kind != stepBindInside
			b.steps = append(b.steps, cover)
		}
	}
	return b.steps
}

// addShares adds the shares, and returns the symbolic links that lead to them.
func (b *builder) addShares() (links []step) {
	// These come first, since they may be built from entries that another share is to be mounted over.
	for _, s := range b.shares {
		if s.isImplied {
			b.addReadOnlyView(s.real, true)
		} else if b.isRebuilt(s) {
			b.steps = append(b.steps, step{Kind: stepReadOnlyTmpfs, Path: s.real})
			b.addViewWithout(s.real, b.unshared, true)
			links = append(links, s.links...)
		}
	}
	// The read-only shares come last, so that a path which is shared in both ways is read-only.
	for _, writable := range []bool{true, false} {
		for _, s := range b.shares {
			if s.writable != writable || s.isImplied || b.isRebuilt(s) {
				continue
			}
			b.steps = append(b.steps, step{
				Kind:     stepBind,
				Path:     s.real,
				Source:   s.real,
				Writable: writable,
				AsOwner:  true,
				Pins:     b.pinsIn(s),
			})
			links = append(links, s.links...)
		}
	}
	return links
}

// addToolchains adds the toolchains that the sandbox does not see yet, read-only and without their
// credentials.
func (b *builder) addToolchains(roots []string, asRoot bool) {
	for _, root := range roots {
		if b.isVisible(root) {
			continue
		}
		b.omitted = slices.Concat(b.omitted, credentialsIn(root), b.credentialsBelow(root))
		isInHome := below(root, b.home.real)
		if asRoot && !isInHome {
			b.omitted = appendPrivate(b.omitted, root, privateDepth)
		}
		b.addReadOnlyView(root, isInHome)
	}
}

// addLinks adds those of the host's symbolic links that the sandbox does not see yet.
func (b *builder) addLinks(links []step) {
	for _, s := range links {
		if !b.isVisible(s.Path) && !withinAny(s.Path, reservedPaths) {
			b.steps = append(b.steps, s)
		}
	}
}

// makeParentReadOnly makes the directory around the project read-only where it would be in the sandbox's memory. It
// looks like the user's, so a command would put work there and lose it, as with git worktree add ../b.
func (b *builder) makeParentReadOnly() {
	parent := filepath.Dir(cmp.Or(b.workingRepo.Top, b.dir))
	around := b.stepProviding(parent)
	if (around.Kind != stepTmpfs && around.Kind != stepTempDir) || around.Path == parent {
		return
	}
	// Tools keep their caches and settings in these.
	if name := parent[len(around.Path)+1:]; name != "go" && name[0] != '.' {
		b.steps = append(b.steps, step{Kind: stepReadOnlyTmpfs, Path: parent, IsPrivate: true})
	}
}

// rebuildObstructingDirs has a system directory rebuilt from its entries where it lacks a mount point for one of the
// gateway's files, or where its permissions would keep the ephemeral user from reaching a share.
func (b *builder) rebuildObstructingDirs(files map[string][]byte) {
	for path := range files {
		if withinAny(path, systemDirs) && !exists(path) {
			b.omitted = append(b.omitted, path)
		}
	}
	ancestors := slices.Clone(b.home.visited)
	for _, s := range b.shares {
		ancestors = append(ancestors, s.visited...)
	}
	for _, path := range ancestors {
		info, err := os.Stat(path)
		if err == nil && b.dropsRoot && withinAny(path, systemDirs) && !isPublic(info) {
			b.omitted = append(b.omitted, path)
		}
	}
}

// addSystem adds the systemDirs, and returns the symbolic links that lead to them.
func (b *builder) addSystem(asRoot bool) (links []step) {
	for _, dir := range systemDirs {
		t, err := resolvePath(dir)
		if err != nil || !t.isDir() {
			continue
		}
		links = append(links, t.links...)
		if b.isVisible(t.real) {
			continue
		}
		if asRoot && dir == "/etc" {
			b.omitted = appendPrivate(b.omitted, t.real, privateDepthInEtc)
		} else if asRoot && !strings.HasSuffix(dir, "/store") {
			b.omitted = appendPrivate(b.omitted, t.real, privateDepth)
		}
		b.addReadOnlyView(t.real, false)
	}
	return links
}

// addPrivateDirs adds what every sandbox has for itself: the temporary directories, /dev, /run and the home.
func (b *builder) addPrivateDirs() {
	for _, dir := range []string{"/tmp", "/var/tmp", "/dev/shm"} {
		b.steps = append(b.steps, step{Kind: stepTempDir, Path: dir, IsPrivate: dir != "/dev/shm" && !b.isShared(dir)})
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		if exists("/dev", name) {
			b.steps = append(b.steps, step{Kind: stepDevice, Path: "/dev/" + name, Source: "/dev/" + name})
		}
	}
	for _, t := range b.devices {
		b.steps = append(b.steps, step{Kind: stepDevice, Path: t.real, Source: t.real})
		b.steps = append(b.steps, t.links...)
	}
	if source := b.covers.copiesSource; source != "" {
		b.steps = append(b.steps, step{Kind: stepBind, Path: copiesDir, Source: source, Writable: true, AsOwner: true})
	}
	for path, target := range map[string]string{
		"/dev/fd": "/proc/self/fd", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
		"/dev/ptmx": "pts/ptmx", "/var/run": "/run",
	} {
		b.steps = append(b.steps, step{Kind: stepSymlink, Path: path, Source: target})
	}
	home := step{Kind: stepTmpfs, Path: b.home.real}
	if kept, err := resolvePath(b.spec.KeptHome); err == nil && b.spec.KeptHome != "" {
		home = step{Kind: stepBind, Path: b.home.real, Source: kept.real, Writable: true, AsOwner: true}
	}
	home.IsPrivate = !b.isShared(home.Path)
	b.steps = append(b.steps, step{Kind: stepDevpts, Path: "/dev/pts"}, step{Kind: stepTmpfs, Path: "/run"}, home)
}

// addReadOnlyView shares path read-only, without the omitted paths. A directory with something to omit is rebuilt
// from its other entries, since a cover would come off when the host replaces the file under it.
func (b *builder) addReadOnlyView(path string, asOwner bool) {
	b.addViewWithout(path, b.omitted, asOwner)
}

func (b *builder) addViewWithout(path string, omitted []string, asOwner bool) {
	if withinAny(path, omitted) {
		return
	}
	if !slices.ContainsFunc(omitted, func(hidden string) bool { return below(hidden, path) }) {
		b.steps = append(b.steps, step{Kind: stepBind, Path: path, Source: path, AsOwner: asOwner})
		return
	}
	// The new directory is open to all, which the old one may not have been.
	if info, err := os.Stat(path); err != nil || (b.dropsRoot && !asOwner && !isPublic(info)) {
		return
	}
	b.steps = append(b.steps, step{Kind: stepDirectory, Path: path})
	entries, _ := os.ReadDir(path) // The sandbox does without what the user cannot list.
	for _, entry := range entries {
		child := filepath.Join(path, entry.Name())
		if entry.IsDir() || entry.Type().IsRegular() {
			b.addViewWithout(child, omitted, asOwner)
		} else if target, err := os.Readlink(child); err == nil {
			b.steps = append(b.steps, step{Kind: stepSymlink, Path: child, Source: target})
		}
	}
}

// stepProviding returns the step that provides path.
func (b *builder) stepProviding(path string) step {
	var found step
	for _, s := range b.steps {
		if within(path, s.Path) && len(s.Path) >= len(found.Path) {
			found = s
		}
	}
	return found
}

// isVisible reports whether the steps so far let the sandbox see the host's path.
func (b *builder) isVisible(path string) bool {
	s := b.stepProviding(path)
	isMountedInPlace := s.Kind == stepBind && s.Source == s.Path
	return s.Path != "" && (isMountedInPlace || s.Kind == stepDirectory || s.Kind == stepSymlink)
}

// pinsIn lists the entries of a share that must be pinned: all on the way to a read-only or hidden file, to
// the audit log, to a cover or to another share.
func (b *builder) pinsIn(s share) []string {
	resolved := slices.Concat(b.readOnly, b.pinned, []resolvedPath{b.log})
	for _, cover := range b.covers.steps {
		t, _ := resolvePath(cover.Path) // It has no links, and so no loop of them.
		resolved = append(resolved, t)
		for _, given := range b.readOnlyUnlessTracked {
			if given.real == cover.Path {
				resolved = append(resolved, given)
			}
		}
	}
	for _, other := range b.shares {
		resolved = append(resolved, other.resolvedPath)
	}
	var pins []string
	for _, t := range resolved {
		for _, path := range t.visited {
			if s.writable && below(path, s.real) {
				pins = append(pins, path)
			}
		}
	}
	// Deepest first: a pin hides what is below it from the next.
	slices.Sort(pins)
	slices.Reverse(pins)
	return slices.Compact(pins)
}

// addReadOnlyFiles adds the read-only files, the cover of the audit log, and the gateway's own files.
func (b *builder) addReadOnlyFiles(files map[string][]byte) {
	var added []step
	for _, t := range b.readOnly {
		if s := b.stepProviding(t.real); s.Writable && s.Source == s.Path {
			added = append(added, step{Kind: stepReadOnly, Path: t.real, Renew: true})
		}
	}
	if info, err := os.Stat(b.log.real); err == nil && info.Mode().IsRegular() && b.isVisible(b.log.real) {
		added = append(added, step{Kind: stepFile, Path: b.log.real, Renew: true})
	}
	for path, data := range files {
		// No mount point is ever created in a directory of the host.
		if s := b.stepProviding(path); s.Kind != stepBind || s.Path == "" || exists(path) {
			added = append(added, step{Kind: stepFile, Path: path, Content: data})
		}
	}
	b.steps = append(b.steps, added...)
}

// How many levels are searched for root's private files, when the kernel will
// not keep them from the sandbox. The search delays every start.
const (
	privateDepth      = 3
	privateDepthInEtc = 16
)

// appendPrivate appends the entries below dir, down to depth, that not every user may read.
func appendPrivate(found []string, dir string, depth int) []string {
	entries, _ := os.ReadDir(dir) // The sandbox cannot list what root cannot.
	for _, entry := range entries {
		if entry.Type() == os.ModeSymlink {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		if info, err := entry.Info(); err != nil || !isPublic(info) {
			found = append(found, path)
		} else if entry.IsDir() && depth > 1 {
			found = appendPrivate(found, path, depth-1)
		}
	}
	return found
}

// isPublic reports whether any user may read the file, and enter it if it is a directory.
func isPublic(info os.FileInfo) bool {
	return info.Mode()&0o004 != 0 && (!info.IsDir() || info.Mode()&0o001 != 0)
}
