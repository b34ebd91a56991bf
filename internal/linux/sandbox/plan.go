//go:build linux

package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/exeat/exeat/internal/gitconfig"
)

// This file checks that what the user wants to share is safe to share.

// A Spec says what a sandbox runs, and what it sees of the host besides the working directory.
type Spec struct {
	Command []string
	// Read and Write are the paths to share read-only and writable.
	Read, Write []string
	// Resolve, if set, returns the real path of an absolute one, and fails if any earlier sandbox could have
	// made a symbolic link on the way.
	Resolve func(path string) (string, error)
	// KeptHome, if set, is the directory that serves as the sandbox's home.
	KeptHome string
	// ReadOnly files cannot be written, renamed or removed, even in a writable share.
	ReadOnly []string
	// ReadOnlyUnlessTracked files are read-only too, unless git tracks them and so must be able to replace
	// them.
	ReadOnlyUnlessTracked []string
	// Hide has files and directories of the shares that look empty.
	Hide []string
	// Devices are character devices to share, or directories of them.
	Devices []string
	// Clipboard lets the command write the terminal's clipboard.
	Clipboard bool
	// MayHoldKeys picks the names for [Sandbox.KeyFiles]. It may be nil.
	MayHoldKeys func(name string) bool
	// Notice tells the user of slow work before the command starts. It may be nil.
	Notice func(text string)
	// State is the state directory.
	State string
	// Log is the audit log. If the sandbox sees it, it looks empty and is pinned.
	Log string
	// Secrets are paths that the sandbox must never see.
	Secrets []Secret
	// Credentials lists what is left out of the shares, apart from what is at or below ReadSecrets. It may be nil.
	Credentials func() []Credential
	ReadSecrets []string
}

// A Secret is a file or directory that no share may hold.
type Secret struct {
	Path string
	// What names it in an error, and Fix says how to move it.
	What, Fix string
}

// A Layout is a Spec that [Plan] has found safe, with its paths resolved.
type Layout struct {
	spec Spec
	// dir is the working directory, which is also the first of the shares.
	dir    string
	home   resolvedPath
	shares []share
	// secrets and hidden are the real paths of [Spec.Secrets] and [Spec.Hide].
	secrets []string
	hidden  []string
	devices []resolvedPath
	log     resolvedPath

	readOnly, readOnlyUnlessTracked []resolvedPath
	// pinned paths cannot be renamed or removed.
	pinned []resolvedPath
	// gitPointers are the .git files that were found while planning. They become read-only.
	gitPointers []string

	credentialPlan
	repositories
	gitSettings func() []gitconfig.Setting
	// hints may explain why a command has failed.
	hints []string
}

// A share is a path that the user chose to show.
type share struct {
	resolvedPath
	given    string // the path before it was resolved
	name     string // as an error calls it
	writable bool
	// isImplied is set for the rest of a repository, which is shared without the secrets in it.
	isImplied bool
}

// reservedPaths are the directories that the sandbox has for itself, and that no share can replace.
var reservedPaths = []string{"/proc", "/sys", "/dev", FilesDir, workDir}

// Plan checks spec and resolves its paths. It keeps nothing open, so it can run before the audit log is
// opened.
func Plan(spec Spec) (*Layout, error) {
	l := &Layout{spec: spec, home: findHome()}
	// The search runs while git is asked about the repository.
	found := make(chan []foundCredential, 1)
	go func() { found <- findCredentials(spec.Credentials) }()
	err := l.addShare("the working directory", ".", true)
	if err != nil {
		return nil, err
	}
	l.dir = l.shares[0].real
	for _, path := range spec.Write {
		err = errors.Join(err, l.addShare("--write", path, true))
	}
	for _, path := range spec.Read {
		err = errors.Join(err, l.addShare("--read", path, false))
	}
	for _, s := range l.shares[1:] {
		err = errors.Join(err, l.checkLinks(s.name, s.resolvedPath))
	}
	if err == nil {
		err = l.checkEarlierLinks()
	}
	if err == nil {
		err = l.addRepositories()
	}
	for _, secret := range spec.Secrets {
		err = errors.Join(err, l.addSecret(secret))
	}
	for _, path := range spec.Hide {
		err = errors.Join(err, l.addHidden(path))
	}
	err = errors.Join(err, l.addCredentials(<-found))
	for _, path := range spec.Devices {
		err = errors.Join(err, l.addDevice(path))
	}
	err = errors.Join(err, l.addLog(spec.Log))
	if err != nil {
		return nil, err
	}
	l.gitSettings = sync.OnceValue(l.readGitSettings)
	l.readOnly, err = resolveExisting(append(l.gitPointers, spec.ReadOnly...))
	if err != nil {
		return nil, err
	}
	l.readOnlyUnlessTracked, err = resolveExisting(spec.ReadOnlyUnlessTracked)
	slog.Debug("planned the sandbox", "shares", len(l.shares), "repositories", len(l.repos), "git", string(l.git))
	return l, err
}

// Writable lists the real paths of the writable shares.
func (l *Layout) Writable() []string {
	var paths []string
	for _, s := range l.shares {
		if s.writable {
			paths = append(paths, s.real)
		}
	}
	return paths
}

func (l *Layout) isShared(path string) bool {
	return slices.ContainsFunc(l.shares, func(s share) bool { return within(path, s.real) })
}

// canWrite reports whether the innermost share around path is writable.
func (l *Layout) canWrite(path string) bool {
	var innermost share
	for _, s := range l.shares {
		isInner := len(s.real) > len(innermost.real) || (s.real == innermost.real && !s.writable)
		if within(path, s.real) && isInner {
			innermost = s
		}
	}
	return innermost.writable
}

// findHome returns the path of the sandbox's home. That is the user's own path where possible, since
// toolchains find their parts by it.
func findHome() resolvedPath {
	fallback := resolvedPath{real: "/home/sandbox"}
	home, err := resolvePath(cmp.Or(os.Getenv("HOME"), "/"))
	if err != nil || !home.isDir() {
		return fallback
	}
	if home.real == "/" || withinAny(home.real, reservedPaths) || slices.Contains(systemDirs, home.real) {
		return fallback
	}
	return home
}

// addShare resolves a path and adds it to the shares. The flag names it in errors.
func (l *Layout) addShare(flag, path string, writable bool) error {
	t, err := resolvePath(path)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	s := share{resolvedPath: t, given: path, name: flag + " " + t.real, writable: writable}
	if _, err := os.Stat(t.real); err != nil {
		return fmt.Errorf("%s cannot be shared: %w", s.name, errors.Unwrap(err))
	}
	if (withinAny(t.real, reservedPaths) && !within(t.real, "/dev/shm")) || within(FilesDir, t.real) {
		return fmt.Errorf("%s cannot be shared, since the sandbox has its own /proc, /sys, /dev and /run; "+
			"use another directory", s.name)
	}
	l.shares = append(l.shares, s)
	return nil
}

// writableAround returns a writable share in which the sandbox could replace path.
func (l *Layout) writableAround(path string) (share, bool) {
	i := slices.IndexFunc(l.shares, func(s share) bool { return s.writable && below(path, s.real) })
	if i < 0 {
		return share{}, false
	}
	return l.shares[i], true
}

// checkLinks refuses a path through a symbolic link that an earlier sandbox may have made or changed.
func (l *Layout) checkLinks(name string, t resolvedPath) error {
	for _, link := range t.links {
		// The state directory has what earlier sandboxes left in their homes.
		_, isWritable := l.writableAround(link.Path)
		if isWritable || withinAny(link.Path, l.secrets) {
			return fmt.Errorf("%s is reached through the symbolic link %s, which a sandbox can change; "+
				"if you mean that path, give it in full", name, link.Path)
		}
	}
	return nil
}

// checkEarlierLinks refuses a share that is reached through a symbolic link from a sandbox with other shares.
func (l *Layout) checkEarlierLinks() error {
	for _, s := range l.shares[1:] {
		if len(s.links) == 0 || l.spec.Resolve == nil {
			continue
		}
		path := s.given
		if !filepath.IsAbs(path) {
			path = l.dir + "/" + path
		}
		target, err := l.spec.Resolve(path)
		if err != nil {
			return fmt.Errorf("%s cannot be shared: %w", s.name, err)
		}
		if target != s.real {
			return fmt.Errorf("%s cannot be shared, since the way to it has just changed; try again", s.name)
		}
	}
	return nil
}

// addSecret records a secret, and returns an error if the sandbox could read it or redirect its path.
func (l *Layout) addSecret(secret Secret) error {
	t, err := resolvePath(secret.Path)
	if err != nil {
		return err
	}
	l.secrets = append(l.secrets, t.real)
	if isStream(t.info, os.Stdin) {
		return fmt.Errorf("the command's input is %s (%s), which must stay outside the sandbox", secret.What, t.real)
	}
	for _, s := range l.shares {
		if s.isImplied {
			continue
		}
		if within(t.real, s.real) {
			return fmt.Errorf("%s holds %s (%s); use a narrower directory, or %s",
				s.name, secret.What, t.real, secret.Fix)
		}
		if within(s.real, t.real) {
			return fmt.Errorf("%s is part of %s (%s); %s", s.name, secret.What, t.real, secret.Fix)
		}
	}
	// A sandbox can also redirect a path that enters a share and leaves it again by "..".
	for _, passed := range t.visited {
		if _, ok := l.writableAround(passed); ok {
			return fmt.Errorf("%s is reached through %s, which a sandbox can change; "+
				"give its real path, %s", secret.What, passed, t.real)
		}
	}
	return nil
}

// addLog records the audit log, and returns an error if the command could read or forge its records.
func (l *Layout) addLog(path string) (err error) {
	l.log, err = resolvePath(path)
	if err != nil {
		return err
	}
	if l.log.info != nil && !l.log.info.Mode().IsRegular() {
		if s, ok := l.writableAround(l.log.real); ok {
			return fmt.Errorf("the audit log %s is in %s and is not a plain file; "+
				"remove it, or give --audit another path", l.log.real, s.name)
		}
	} else if isStream(l.log.info, os.Stdin, os.Stdout, os.Stderr) {
		return fmt.Errorf("the audit log %s is also the command's input or output, "+
			"so the command could read or forge records; give --audit a file of its own", l.log.real)
	}
	return l.checkLinks("the audit log "+l.log.real, l.log)
}

// isStream reports whether file is what one of the streams has open.
func isStream(file os.FileInfo, streams ...*os.File) bool {
	return slices.ContainsFunc(streams, func(stream *os.File) bool {
		info, err := stream.Stat()
		return err == nil && os.SameFile(info, file)
	})
}

// resolveExisting resolves the paths, and returns those that exist.
func resolveExisting(paths []string) ([]resolvedPath, error) {
	var resolved []resolvedPath
	for _, path := range paths {
		t, err := resolvePath(path)
		if err != nil {
			return nil, err
		}
		if t.info != nil {
			resolved = append(resolved, t)
		}
	}
	return resolved, nil
}
