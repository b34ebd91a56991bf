//go:build linux

package workspace

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// This file keeps a picture of the shares' directories in memory, and updates it by comparing stamps.

// stampResolution is the coarsest resolution of ctime on a usual file system. A directory that was read
// sooner than that after a change could change again and keep its stamp.
const stampResolution = 2 * time.Second

// maxDirPath leaves room below PATH_MAX for the names in a directory. Git can work at any depth.
const maxDirPath = 3500

// A directory is what a tree remembers of one directory of a share.
type directory struct {
	path     string
	stamp    stamp
	isStable bool // the stamp will show the next change
	children []*directory
	// notable has the entries for which the tree's test holds, and links the names of symbolic links.
	notable []entry
	links   []string
	// hardLinks has the files that have several names, if the tree looks for those.
	hardLinks []hardLink
	// err says why the directory could not be read.
	err error
	// watch is the directory's inotify descriptor, or zero.
	watch int32
}

// An entry is a name in a directory, with its type.
type entry struct {
	Name string
	Kind uint8 // as in struct dirent
}

// has reports whether there is a notable entry of that name. Some file systems ignore case.
func (d *directory) has(name string) bool {
	return slices.ContainsFunc(d.notable, func(e entry) bool { return strings.EqualFold(e.Name, name) })
}

func (d *directory) name() string { return d.path[strings.LastIndexByte(d.path, '/')+1:] }

// A tree is the directories of some shares. After the first scan it costs one system call for each
// directory to learn what has changed.
type tree struct {
	roots []*directory
	// isNotable picks the entries that the tree remembers.
	isNotable func(name []byte) bool
	// mayOpen says whether a directory that its owner cannot read is to be made readable.
	mayOpen func(path string, now stamp) bool
	// skips says which directories are not read. It may be nil.
	skips func(d *directory) bool
	// findsHardLinks says that reading a directory includes asking for each file's number of links.
	findsHardLinks bool

	// reads counts the directories that have been read, and stats the files whose links have been counted.
	reads, stats atomic.Int64

	workers chan struct{}
	buffers sync.Pool
}

func newTree(roots []string, isNotable func(name []byte) bool) *tree {
	t := &tree{isNotable: isNotable, workers: make(chan struct{}, min(runtime.GOMAXPROCS(0), 8))}
	t.mayOpen = func(string, stamp) bool { return false }
	t.buffers.New = func() any { return new([32 << 10]byte) }
	for _, root := range outermost(roots) {
		t.roots = append(t.roots, &directory{path: root})
	}
	return t
}

// scan brings the whole tree up to date.
func (t *tree) scan() {
	var scanning sync.WaitGroup
	for _, root := range t.roots {
		t.scanBelow(root, true, &scanning)
	}
	scanning.Wait()
}

// scanOnly brings some directories up to date, and reads those that are new below them.
func (t *tree) scanOnly(dirs []*directory) {
	for _, d := range dirs {
		var scanning sync.WaitGroup
		t.scanBelow(d, false, &scanning)
		scanning.Wait()
	}
}

// scanBelow refreshes d and the new directories below it. If withKnown is set, it refreshes the known ones
// too.
func (t *tree) scanBelow(d *directory, withKnown bool, scanning *sync.WaitGroup) {
	if t.skips != nil && t.skips(d) {
		return
	}
	before := d.stamp
	t.refresh(d)
	// Another directory has taken this one's place.
	withKnown = withKnown || d.stamp.Inode != before.Inode
	for _, child := range d.children {
		if !withKnown && child.stamp != (stamp{}) {
			continue
		}
		if !t.scanInBackground(child, withKnown, scanning) {
			t.scanBelow(child, withKnown, scanning)
		}
	}
}

// scanInBackground runs scanBelow in a new goroutine. It reports false if all workers are busy.
func (t *tree) scanInBackground(d *directory, withKnown bool, scanning *sync.WaitGroup) bool {
	select {
	case t.workers <- struct{}{}:
	default:
		return false
	}
	scanning.Go(func() {
		t.scanBelow(d, withKnown, scanning)
		<-t.workers
	})
	return true
}

// refresh reads a directory again, unless its stamp shows that nothing has changed.
func (t *tree) refresh(d *directory) {
	var info unix.Stat_t
	if d.isStable && unix.Lstat(d.path, &info) == nil && stampOf(&info) == d.stamp {
		return
	}
	d.err = t.read(d)
	if errors.Is(d.err, unix.EACCES) {
		isReadable := t.makeReadable(d)
		if isReadable {
			d.err = t.read(d)
		}
	}
	if d.err != nil {
		d.children = nil
		d.notable = nil
		d.links = nil
		d.hardLinks = nil
		d.isStable = false
	}
}

// makeReadable undoes a chmod by which the sandbox could hide a repository that git would still enter.
func (t *tree) makeReadable(d *directory) bool {
	fd, err := openNoSymlinks(d.path, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil {
		return false
	}
	d.stamp = stampOf(&info)
	if !t.mayOpen(d.path, d.stamp) {
		return false
	}
	err = unix.Chmod(descriptorPath(fd), info.Mode|0o500)
	return err == nil
}

// read lists a directory, and replaces what the tree remembers of it.
func (t *tree) read(d *directory) error {
	if len(d.path) > maxDirPath {
		var info unix.Stat_t
		err := unix.Lstat(d.path, &info)
		d.stamp = stampOf(&info)
		return cmp.Or(err, error(unix.ENAMETOOLONG))
	}
	t.reads.Add(1)
	began := time.Now()
	// The dot makes the call fail too where the directory can be listed and not entered.
	fd, err := openNoSymlinks(d.path+"/.", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return err
	}
	if info.Ino != d.stamp.Inode {
		d.watch = 0
	}
	// A child that is still there keeps what is known of it, since its own stamp shows any change.
	var known map[string]*directory
	if len(d.children) > 0 {
		known = make(map[string]*directory, len(d.children))
		for _, child := range d.children {
			known[child.name()] = child
		}
	}
	d.stamp = stampOf(&info)
	d.isStable = began.Sub(time.Unix(0, d.stamp.Changed)) > stampResolution
	d.children = nil
	d.notable = nil
	d.links = nil
	d.hardLinks = nil
	return t.eachEntry(fd, func(name []byte, kind uint8) {
		if t.isNotable(name) {
			d.notable = append(d.notable, entry{string(name), kind})
		}
		switch kind {
		case unix.DT_REG:
			if t.findsHardLinks {
				t.stats.Add(1)
				d.noteHardLink(fd, string(name))
			}
		case unix.DT_LNK:
			d.links = append(d.links, string(name))
		case unix.DT_DIR:
			child := known[string(name)]
			if child == nil {
				child = &directory{path: d.path + "/" + string(name)}
			}
			d.children = append(d.children, child)
		}
	})
}

// eachEntry lists an open directory. Unlike os.ReadDir it allocates nothing for an entry, which
// in a large repository is most of the time of a scan.
func (t *tree) eachEntry(fd int, visit func(name []byte, kind uint8)) error {
	const lengthOffset, kindOffset, nameOffset = 16, 18, 19 // in struct linux_dirent64
	buffer := t.buffers.Get().(*[32 << 10]byte)
	defer t.buffers.Put(buffer)
	for {
		n, err := unix.Getdents(fd, buffer[:])
		if n <= 0 {
			return err
		}
		for rest := buffer[:n]; len(rest) > 0; {
			length := binary.NativeEndian.Uint16(rest[lengthOffset:])
			name, _, _ := bytes.Cut(rest[nameOffset:length], []byte{0})
			kind := rest[kindOffset]
			rest = rest[length:]
			if string(name) == "." || string(name) == ".." {
				continue
			}
			var info unix.Stat_t
			if kind == unix.DT_UNKNOWN && unix.Fstatat(fd, string(name), &info, unix.AT_SYMLINK_NOFOLLOW) == nil {
				kind = uint8(info.Mode >> 12)
			}
			visit(name, kind)
		}
	}
}

// walk visits each directory before those below it, and passes over those if visit returns false.
func (t *tree) walk(visit func(d *directory) bool) {
	for _, root := range t.roots {
		root.walk(visit)
	}
}

func (d *directory) walk(visit func(d *directory) bool) {
	if visit(d) {
		for _, child := range d.children {
			child.walk(visit)
		}
	}
}

// holdsDependencies reports whether a package manager fills the directory.
func (d *directory) holdsDependencies() bool {
	name := d.name()
	return name == "node_modules" || name == "site-packages" || name == "vendor"
}
