//go:build linux

package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
)

// A Spec says what a sandbox runs and what it sees of this machine, beside the
// working directory.
type Spec struct {
	Command     []string
	Read, Write []string
	// KeptHome, if set, is the directory that serves as the sandbox's home.
	KeptHome string
	// Frozen files stay read-only and in their place, even in a writable share.
	Frozen []string
	// Log is the audit log, which is covered and stays in its place.
	Log string
	// Secrets are never to be seen.
	Secrets []Secret
}

// A Secret is a file or directory that no share may hold.
type Secret struct {
	Path string
	// What names it in an error, and Fix says how to move it.
	What, Fix string
}

// A Layout is a Spec that was found safe.
type Layout struct {
	spec    Spec
	dir     string
	home    trail
	shares  []share
	secrets []string
	frozen  []trail
	log     trail
	git     gitGuard
}

// A share is a path that the user chose to show.
type share struct {
	trail
	name     string // as an error calls it
	writable bool
}

// ownPaths are the sandbox's own, and cannot be replaced by the machine's.
var ownPaths = []string{"/proc", "/sys", "/dev", FilesDir, workDir}

// Plan checks spec. It opens nothing, so it can come before the audit log is.
func Plan(spec Spec) (*Layout, error) {
	l := &Layout{spec: spec, home: findHome()}
	err := l.addShare("the working directory", ".", true)
	if err != nil {
		return nil, err
	}
	l.dir = l.shares[0].end
	for _, path := range spec.Write {
		err = errors.Join(err, l.addShare("--write", path, true))
	}
	for _, path := range spec.Read {
		err = errors.Join(err, l.addShare("--read", path, false))
	}
	for _, s := range l.shares[1:] {
		err = errors.Join(err, l.checkLinks(s.name, s.trail))
	}
	for _, secret := range spec.Secrets {
		err = errors.Join(err, l.addSecret(secret))
	}
	if err = errors.Join(err, l.addLog(spec.Log)); err != nil {
		return nil, err
	}
	for _, s := range l.shares {
		if s.writable {
			err = errors.Join(err, l.git.addShare(s.end))
		}
	}
	return l, errors.Join(err, l.freeze(append(l.git.files, spec.Frozen...)))
}

// findHome keeps the home's path, by which toolchains find their parts.
func findHome() trail {
	home, err := follow(cmp.Or(os.Getenv("HOME"), "/"))
	if err != nil || !home.isDir() || home.end == "/" || withinAny(home.end, ownPaths) || slices.Contains(systemDirs, home.end) {
		return trail{end: "/home/sandbox"}
	}
	return home
}

func (l *Layout) addShare(flag, path string, writable bool) error {
	t, err := follow(path)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	s := share{t, flag + " " + t.end, writable}
	if _, err := os.Stat(t.end); err != nil {
		return fmt.Errorf("%s cannot be shared: %w", s.name, errors.Unwrap(err))
	}
	if withinAny(t.end, ownPaths) && !within(t.end, "/dev/shm") || within(FilesDir, t.end) {
		return fmt.Errorf("%s cannot be shared, since the sandbox has its own /proc, /sys, /dev and /run; use another directory", s.name)
	}
	l.shares = append(l.shares, s)
	return nil
}

// writableAround returns a writable share in which the sandbox could replace path.
func (l *Layout) writableAround(path string) (share, bool) {
	i := slices.IndexFunc(l.shares, func(s share) bool { return s.writable && below(path, s.end) })
	if i < 0 {
		return share{}, false
	}
	return l.shares[i], true
}

// checkLinks refuses a path whose meaning an earlier sandbox may have chosen.
func (l *Layout) checkLinks(name string, t trail) error {
	for _, link := range t.links {
		if _, ok := l.writableAround(link.Path); ok {
			return fmt.Errorf("%s is reached through the symbolic link %s, which a sandbox can change; if you mean that path, give it in full", name, link.Path)
		}
	}
	return nil
}

func (l *Layout) addSecret(secret Secret) error {
	t, err := follow(secret.Path)
	if err != nil {
		return err
	}
	l.secrets = append(l.secrets, t.end)
	if isStream(t.info, os.Stdin) {
		return fmt.Errorf("the command's input is %s (%s), which must stay outside the sandbox", secret.What, t.end)
	}
	for _, s := range l.shares {
		if within(t.end, s.end) {
			return fmt.Errorf("%s holds %s (%s); use a narrower directory, or %s", s.name, secret.What, t.end, secret.Fix)
		}
		if within(s.end, t.end) {
			return fmt.Errorf("%s is part of %s (%s); %s", s.name, secret.What, t.end, secret.Fix)
		}
	}
	// A way that leaves a share again by ".." can be bent as well.
	for _, passed := range t.passed {
		if _, ok := l.writableAround(passed); ok {
			return fmt.Errorf("%s is reached through %s, which a sandbox can change; give its real path, %s", secret.What, passed, t.end)
		}
	}
	return nil
}

func (l *Layout) addLog(path string) (err error) {
	if l.log, err = follow(path); err != nil {
		return err
	}
	if l.log.info != nil && !l.log.info.Mode().IsRegular() {
		if s, ok := l.writableAround(l.log.end); ok {
			return fmt.Errorf("the audit log %s is in %s and is not a plain file; remove it, or give --audit another path", l.log.end, s.name)
		}
	} else if isStream(l.log.info, os.Stdin, os.Stdout, os.Stderr) {
		return fmt.Errorf("the audit log %s is also the command's input or output, so the command could read or forge records; give --audit a file of its own", l.log.end)
	}
	return l.checkLinks("the audit log "+l.log.end, l.log)
}

func isStream(file os.FileInfo, streams ...*os.File) bool {
	return slices.ContainsFunc(streams, func(stream *os.File) bool {
		info, err := stream.Stat()
		return err == nil && os.SameFile(info, file)
	})
}

func (l *Layout) freeze(paths []string) error {
	for _, path := range paths {
		t, err := follow(path)
		if err != nil {
			return err
		}
		if t.info != nil {
			l.frozen = append(l.frozen, t)
		}
	}
	return nil
}
